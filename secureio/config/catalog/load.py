"""Settings of admission and the load governor. The thresholds themselves are in lsb.hosts."""

from secureio.config.setting import Setting

INTERVAL = "secureio.load.interval"
START_INTERVAL = "secureio.load.start-interval"
RESUME_AT = "secureio.load.resume-at"
SUSPEND_LIMIT = "secureio.load.suspend-limit"
SUSPEND_LIMIT_ACTION = "secureio.load.suspend-limit-action"
TMP_DIR = "secureio.load.tmp-dir"

SETTINGS: tuple[Setting, ...] = (
    Setting(INTERVAL, "30", "Seconds between the governor's checks."),
    Setting(
        START_INTERVAL,
        f"${{{INTERVAL}}}",
        "Seconds between starts while jobs wait, so that each one's load shows before the next starts.",
    ),
    Setting(
        RESUME_AT,
        "stop",
        "`stop` resumes jobs once no loadStop is crossed; `sched` only once every loadSched holds too.",
    ),
    Setting(SUSPEND_LIMIT, "0", "Seconds that a job may stay suspended; 0 is no limit."),
    Setting(
        SUSPEND_LIMIT_ACTION,
        "kill",
        "What happens at that limit: `kill`, or `rerun` to kill the job and let it wait to start again.",
    ),
    Setting(TMP_DIR, "/tmp", "The directory whose free space is the `tmp` index."),
)
