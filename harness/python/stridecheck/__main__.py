"""`python -m stridecheck` does what the `stridecheck` command does."""

from stridecheck.command import main

if __name__ == "__main__":
    main()
