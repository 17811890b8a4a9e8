"""DDP with every case in bfloat16, so that ci/figures can count false alarms in that dtype alone."""

from stridecheck.worker.subjects import ddp


class Engine(ddp.Engine):
    @staticmethod
    def spec():
        spec = ddp.apply_settings(ddp.spec(), {"model": True}, [])
        free_options = {option["name"]: "free" for option in spec["options"]}
        return {**spec, "pinned": {"dtype": "bfloat16", "engine": free_options}}
