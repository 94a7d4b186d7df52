"""How long each short command takes, on a small database and on a large one."""

from benchmarks import workloads
from benchmarks.harness import new_installation, timed, write_log

COMMANDS = (
    "--help",
    "status",
    "status support",
    "history support",
    "tune support",
    "explain {call}",
    "export decisions",
    "audit export --out audit.csv",
    "report --out report.html",
    "inspect log.jsonl",
    "control --once",
    "pause support",
    "demote support",
    "doctor",
    "invalidate --tenant acme",
    "forget --tenant acme",
)


def main() -> None:
    sizes, seconds = (1000, 200_000), {command: [] for command in COMMANDS}
    for size in sizes:
        records = [*workloads.long_log(size // 20), *workloads.repeats(size - size // 20)]
        with new_installation() as hitproof:
            hitproof("replay", write_log(hitproof.folder / "log.jsonl", records))
            for command in COMMANDS:
                arguments = command.format(call=records[10]["id"]).split()
                seconds[command].append(timed(hitproof, *arguments).seconds)
    print(f"{'seconds, by calls stored':32}" + "".join(f"{size:10,}" for size in sizes))
    for command, times in seconds.items():
        print(f"{command:32}" + "".join(f"{each:10.2f}" for each in times))


if __name__ == "__main__":
    main()
