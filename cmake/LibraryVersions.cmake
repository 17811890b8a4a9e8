# The oldest version of each library that stridecheck builds with.
set(stridecheck_oldest_json 3.11)
set(stridecheck_oldest_cli11 2.1)
set(stridecheck_oldest_catch2 3)
