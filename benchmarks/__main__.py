"""Times nearkin against its peers, and writes the tables in docs/performance.md."""

import argparse
import os
import warnings
from pathlib import Path

from llvmlite import binding

# The suites in which scikit-learn is timed even where it is far behind.
WITH_SCIKIT_LEARN = ("euclidean", "distances")


def give_peers_their_best():
    """OpenBLAS reads these when it loads, and older builds mistake new CPUs for old ones."""
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    os.environ.pop("OPENBLAS_CORETYPE", None)
    if binding.get_host_cpu_features().get("avx512f"):
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of .npz data sets")
    parser.add_argument("--tables", type=Path, help="the folder of CSV tables, for accuracy")
    parser.add_argument("names", nargs="*", help="suites or cases to run (default: all)")
    options = parser.parse_args()
    give_peers_their_best()
    from benchmarks import (
        accuracy,
        cases,
        cliffs,
        cluster,
        commands,
        decisions,
        figures,
        growth,
        honesty,
        interfaces,
        interrupts,
        jobs,
        regression,
        report,
        resources,
        selection,
        serial,
        tables,
        timing,
        updates,
    )

    studies = {
        "cliffs": cliffs.lines,
        "cluster": cluster.lines,
        "serial": serial.lines,
        "interfaces": interfaces.lines,
        "commands": commands.lines,
        "resources": resources.lines,
        "selection": selection.lines,
        "accuracy": accuracy.lines,
        "regression": regression.lines,
        "graphs": jobs.graph_lines,
        "embeddings": jobs.embedding_lines,
        "decisions": decisions.lines,
        "updates": updates.lines,
        "honesty": honesty.lines,
        "tables": tables.lines,
        "figures": figures.lines,
        "growth": growth.lines,
        "interrupts": interrupts.lines,
    }

    known = {
        *studies,
        *cases.SUITES,
        *(case.name for suite in cases.SUITES.values() for case in suite),
    }
    if unknown := set(options.names) - known:
        parser.error(f"no such suite or case: {', '.join(unknown)}; there are {sorted(known)}")
    warnings.simplefilter("ignore")
    for name, suite in cases.SUITES.items():
        rows = []
        for case in suite:
            if options.names and not {name, case.name} & set(options.names):
                continue
            if (data := case.load(options.data)) is None:
                print(f"{case.name}: skipped, as --data has no {case.name}.npz")
                continue
            rows.append(
                timing.run_case(case, data, always=["scikit-learn"] * (name in WITH_SCIKIT_LEARN))
            )
            others = ", ".join(f"{peer} {time:.3g}" for peer, time in rows[-1].peers.items())
            print(report.line(rows[-1]), others, *rows[-1].megabytes, flush=True)
        if len(rows) == len(suite):  # A part of a suite never replaces its table.
            report.write(name, report.table(rows))
    for name, study in studies.items():
        if options.names and name not in options.names:
            continue
        option = "tables" if name in ("accuracy", "regression", "decisions") else "data"
        if (folder := getattr(options, option)) is None:
            print(f"{name}: skipped, as it needs --{option}")
            continue
        lines = []
        for line in study(folder):
            print(line, flush=True)
            lines.append(line)
        report.write(name, "\n".join(lines))


if __name__ == "__main__":
    main()
