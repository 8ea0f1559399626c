"""Runs a file of jobs through sed_eval, psds_eval and sed_scores_eval, in the peers' own environment.

Each tool is a function that converts its input and returns a function to time.
"""

import json
import pickle
import subprocess
import sys
import time
import warnings
from pathlib import Path


def ask_peers(python, jobs, folder):
    """The `result` and `seconds` of each job, from one process."""
    (folder / "jobs.pickle").write_bytes(pickle.dumps(jobs))
    subprocess.run([python, __file__, folder], check=True)
    return json.loads((folder / "results.json").read_text())


def sed_eval_job(job):
    import sed_eval
    from dcase_util.containers import MetaDataContainer

    def container(rows):
        return MetaDataContainer(
            [{"onset": on, "offset": off, "event_label": label} for on, off, label in rows]
        )

    pairs = {
        name: (container(rows), container(job["estimates"][name])) for name, rows in job["references"].items()
    }
    share = job.get("offset_share", 0.2)

    def run():
        segment = sed_eval.sound_event.SegmentBasedMetrics(job["classes"], job.get("segment", 1.0))
        event = sed_eval.sound_event.EventBasedMetrics(
            job["classes"],
            evaluate_offset=share is not None,
            t_collar=job.get("collar", 0.2),
            percentage_of_length=share or 0.0,
        )
        for name, pair in pairs.items():
            segment.evaluate(*pair, (job["durations"] or {}).get(name))
            event.evaluate(*pair)
        return {"segment": segment.results(), "event": event.results()}

    return run


def psds_eval_job(job):
    import pandas as pd
    from psds_eval import PSDSEval

    def table(labels):
        rows = [(name, *row) for name, own in labels.items() for row in own]
        return pd.DataFrame(rows, columns=["filename", "onset", "offset", "event_label"])

    references, points = table(job["references"]), [table(point) for point in job["points"]]
    durations = pd.DataFrame(job["durations"].items(), columns=["filename", "duration"])
    given = job["settings"]

    def run():
        tool = PSDSEval(
            given["dtc"], given["gtc"], given["cttc"], ground_truth=references, metadata=durations
        )
        for point in points:
            tool.add_operating_point(point)
        result = {"psds": tool.psds(given["alpha_ct"], given["alpha_st"], given["max_efpr"]).value}
        return result | ({"f1": tool.compute_macro_f_score(points[0])} if job.get("f1") else {})

    return run


def _frames(job):
    from sed_scores_eval.base_modules.scores import create_score_dataframe

    return {name: create_score_dataframe(*clip, job["classes"]) for name, clip in job["scores"].items()}


def scores_psds_job(job):
    from sed_scores_eval import intersection_based

    scores, given = _frames(job), job["settings"]
    return lambda: intersection_based.psds(
        scores,
        job["references"],
        job["durations"],
        dtc_threshold=given["dtc"],
        gtc_threshold=given["gtc"],
        cttc_threshold=given["cttc"] if given["alpha_ct"] else None,
        alpha_ct=given["alpha_ct"],
        alpha_st=given["alpha_st"],
        max_efpr=given["max_efpr"],
    )[:2]


def scores_ranking_job(job):
    from sed_scores_eval import clip_based, intersection_based, segment_based

    scores, references, segment = _frames(job), job["references"], job["segment"]
    tags = {name: sorted({row[2] for row in rows}) for name, rows in references.items()}
    peaks = {name: frames[job["classes"]].max().to_frame().T for name, frames in scores.items()}
    for name, peak in peaks.items():
        peak.insert(0, "onset", 0.0)
        peak.insert(1, "offset", job["durations"][name])
    curves = segment_based.roc_curve(scores, references, job["durations"], segment_length=segment)
    return lambda: {
        "roc": {label: (curve[0].tolist(), curve[1].tolist()) for label, curve in curves.items()},
        "segment": segment_based.fscore(scores, references, job["durations"], 0.5, segment_length=segment)[0],
        "intersection": intersection_based.fscore(
            scores, references, 0.5, dtc_threshold=0.5, gtc_threshold=0.5
        )[0],
        "tagging": clip_based.fscore(peaks, tags, 0.5)[0],
        "average_precision": clip_based.average_precision(peaks, tags)[0],
    }


def scores_files_job(job):
    """Reads one folder of score files and writes it out again."""
    from sed_scores_eval import io

    return lambda: io.write_sed_scores(io.read_sed_scores(job["read"]), job["write"])


def _serve(folder):
    warnings.simplefilter("ignore")
    results = []
    for job in pickle.loads((folder / "jobs.pickle").read_bytes()):
        run = globals()[job["tool"] + "_job"](job)
        start = time.perf_counter()
        results.append({"result": run(), "seconds": time.perf_counter() - start})
    (folder / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
