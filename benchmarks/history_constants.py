"""The constants that set limits from history, chosen with each accounting log left out in turn.

usage: history_constants.py [--first JOBS] [--scores CSV] LOG LOG...

For each log, the setting of GRID is chosen that removes most over-request on the other logs, on average,
while it kills at most 2% of the jobs and of the CPU hours of each. A tie goes to the setting nearest the
shipped one. Scored are the completed jobs with a request in the later half of a log, replayed as
`spredict backtest` replays it. No constant here changes the trees, so these are fitted only once.

The simple rule is the best one in hindsight on the log itself, which favours it.
"""

import argparse
from collections import defaultdict
from functools import cache
from itertools import groupby, product
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

from slurm_predict.history import fitting, rule
from slurm_predict.learn import backtesting
from slurm_predict.learn.backtest_scores import _simple_rules
from slurm_predict.site.settings import Settings

MOST_KILLED = 2  # per cent
DEFAULTS = Settings()


class Setting(NamedTuple):
    burst_power: float = fitting._BURST_POWER
    large_job: float = rule._LARGE_JOB
    most_for_sitting: float = fitting._MOST_FOR_SITTING
    killed_jobs_weight: float = fitting._KILLED_JOBS_WEIGHT
    expected_hours_weight: float = fitting._EXPECTED_HOURS_WEIGHT
    least_return: float = fitting._LEAST_RETURN
    rule_lead: float = fitting._RULE_LEAD


SHIPPED = Setting()
GRID = Setting(
    burst_power=(0, 0.125, 0.25),
    large_job=(10, 30, np.inf),
    most_for_sitting=(0.004, 0.0075, 1),
    killed_jobs_weight=(0.3, 0.6, 1),
    expected_hours_weight=(0.25, 0.5, 1),
    least_return=(0, 0.12, 0.24),
    rule_lead=(1, 1.25, np.inf),
)


def tally(jobs, limits_s):
    """The jobs killed, their CPU time, and the over-request that is removed. A limit of NaN is none."""
    request_s, elapsed_s = jobs.request_s.to_numpy(), jobs.elapsed_s.to_numpy()
    limits_s = np.fmin(np.ceil(np.maximum(limits_s, DEFAULTS.least_limit_s) / 60) * 60, request_s)
    killed = limits_s < np.minimum(request_s, elapsed_s)
    removed_s = (request_s - np.maximum(limits_s, elapsed_s)).clip(0)
    return np.array([killed.sum(), (elapsed_s * jobs.cpus.to_numpy())[killed].sum(), removed_s.sum()])


def trainings(jobs, scored):
    """Yield what each model of the replay learns from, with the case of each scored job that it answers."""
    with patch.object(backtesting, "fit", lambda examples, now: (list(examples), now)):
        batches = backtesting._batches(jobs, with_requests=True)
        for _, of_model in groupby(batches, key=lambda batch: id(batch[0])):
            learnt, waiting = zip(*of_model, strict=True)
            if asked := {at: case for batch in waiting for at, case in batch if at in scored}:
                yield learnt[0], asked


def with_terms(outlooks, **terms):
    changed = outlooks[0]._terms._replace(**terms)
    for outlook in outlooks:
        outlook._terms = changed
    return outlooks


def priced_limits(outlooks, runtimes_s):
    """A function from a price to each job's limit: `best_offer` for many jobs at once."""
    offers = [outlook.offers(DEFAULTS.risk) for outlook in outlooks]
    table = np.zeros((len(offers), 1 + max(map(len, offers)), len(rule.CandidateLimit._fields)))
    table[:, 0, 0] = np.nan  # the first offer is no limit, and is worth nothing
    for row, of_job in zip(table, offers, strict=True):
        if of_job:
            row[1 : 1 + len(of_job)] = of_job
    limits_s, _, _, gains, costs = table.transpose(2, 0, 1)
    limits_s = np.maximum(limits_s, runtimes_s[:, None])
    return lambda price: limits_s[np.arange(len(offers)), (gains - price * costs).argmax(axis=1)]


def trial_figures(trial, later, most_for_sitting):
    """The trial's five figures of risk at each price, without their weights, and the share that is freed."""
    with patch.multiple(
        fitting,
        _MOST_FOR_SITTING=most_for_sitting,
        _KILLED_JOBS_WEIGHT=1,
        _EXPECTED_HOURS_WEIGHT=1,
        _LEAST_RETURN=1,
        _most_cautious=lambda figures, freed: (np.array(figures), freed),
    ):
        return fitting._try_model(trial, later)


def remembering(trial):
    """A stand-in for the trial's model, which asks the trees once: every trial draws the same jobs."""
    known = []

    def outlooks(cases):
        known[:] = known or trial.outlooks(cases)
        return with_terms(known, burst_power=stand_in.terms.burst_power)

    stand_in = SimpleNamespace(terms=trial.terms, outlooks=outlooks)
    return stand_in


def try_grid(learnt, cases, jobs, grid):
    """Fit one model, and yield each setting with its tally on the jobs that the model answers."""
    with (
        patch.object(fitting, "_try_model", wraps=fitting._try_model) as try_model,
        patch.object(fitting, "_try_rule", wraps=fitting._try_rule) as try_rule,
    ):
        fitted = fitting.fit(*learnt)
    if not fitted:
        raise SystemExit("the first half of a log is too short to learn from")
    trial, later = try_model.call_args.args
    trial, simple = remembering(trial), fitting._try_rule(*try_rule.call_args.args)
    outlooks = with_terms(list(fitted.outlooks(cases)), rule_risks=simple.risks)
    answers = [outlook.answer(DEFAULTS.risk, guarded=False) for outlook in outlooks]
    runtimes_s = np.array([answer.runtime_s for answer in answers])
    by_rule = tally(jobs, np.array([answer.bound_s for answer in answers], dtype=float))

    def with_offers(power, large):
        trial.terms = trial.terms._replace(burst_power=power)
        with patch.object(rule, "_LARGE_JOB", large):
            limits_at = priced_limits(with_terms(outlooks, burst_power=power), runtimes_s)
            trials = {most: trial_figures(trial, later, most) for most in grid.most_for_sitting}
        by_price = cache(lambda price: tally(jobs, limits_at(price)))
        for setting in map(Setting._make, product([power], [large], *grid[2:])):
            figures, freed = trials[setting.most_for_sitting]
            weights = [1, setting.killed_jobs_weight, setting.expected_hours_weight, 1, setting.least_return]
            model = fitting._most_cautious(figures * np.c_[weights], freed)
            safe = np.array(rule.PRICES)[np.array(model.risks) <= DEFAULTS.risk]
            if simple.freed > setting.rule_lead * model.freed:
                yield setting, by_rule
            else:
                yield setting, by_price(safe[0]) if len(safe) else np.zeros(3)

    for power, large in product(grid.burst_power, grid.large_job):
        yield from with_offers(power, large)


def score_log(jobs, grid):
    """Per cent of jobs killed, hours killed and over-request removed: by setting, and by simple rule."""
    log = backtesting.log_table(jobs)
    scored = log.iloc[len(log) // 2 :].query("completed").dropna(subset="request_s")
    tallies, habits_s = defaultdict(float), pd.Series(np.nan, log.index)
    for learnt, asked in trainings(jobs, set(scored.index)):
        habits_s.loc[list(asked)] = [case.habit_s or np.nan for case in asked.values()]
        for setting, found in try_grid(learnt, list(asked.values()), scored.loc[list(asked)], grid):
            tallies[setting] += found
    last_two, largest_share = _simple_rules(log, DEFAULTS.least_limit_s)
    guesses = {
        "last-two average": last_two.runtime_s,
        "largest share of last 15": largest_share.runtime_s,
        "most that like jobs took": habits_s,
    }
    rules = {"users' requests": np.zeros(3)}
    for (name, guess_s), margin in product(guesses.items(), (1, *rule.MARGINS)):
        rules[f"{margin} x {name}"] = tally(scored, margin * guess_s[scored.index].to_numpy())
    spare_s = (scored.request_s - scored.elapsed_s).clip(lower=0).sum()
    whole = np.array([len(scored), (scored.elapsed_s * scored.cpus).sum(), spare_s])
    return [{key: 100 * part / whole for key, part in parts.items()} for parts in (tallies, rules)]


def is_safe(score):
    return max(score[:2]) <= MOST_KILLED


def changes(setting):
    return [
        f"{name}={value:g}" for name, value in setting._asdict().items() if value != getattr(SHIPPED, name)
    ]


def choose(logs):
    """The best setting that is safe on all these logs' scores, or None if there is none."""
    safe = [setting for setting in logs[0] if all(is_safe(log[setting]) for log in logs)]
    safe.sort(key=lambda setting: len(changes(setting)))
    return max(safe, key=lambda setting: sum(log[setting][2] for log in logs), default=None)


def show(log, method, score, note=""):
    print(f"| {log} | {method} | {score[0]:.2f}% | {score[1]:.2f}% | {score[2]:.1f}% | {note} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG", help="`sacct -P` text with its header")
    parser.add_argument("--first", type=int, metavar="JOBS", help="use only so many jobs of each log")
    parser.add_argument("--scores", type=Path, metavar="CSV", help="write every setting's scores here")
    options = parser.parse_args()
    if len({path.name for path in options.logs}) < max(len(options.logs), 2):
        parser.error("give two or more logs with different names")
    grid = Setting(*(sorted({*values, shipped}) for values, shipped in zip(GRID, SHIPPED, strict=True)))
    scores, rules = {}, {}
    for path in options.logs:
        jobs, _ = backtesting.read_log(path, lambda done, total: None)
        scores[path.name], rules[path.name] = score_log(jobs[: options.first], grid)
    if options.scores:
        rows = [(name, *setting, *score) for name, log in scores.items() for setting, score in log.items()]
        columns = ["log", *Setting._fields, "jobs_killed", "hours_killed", "removed"]
        pd.DataFrame(rows, columns=columns).to_csv(options.scores, index=False)

    print(
        "| Log | Limits | Jobs killed | Hours killed | Over-request removed | Setting |\n" + "|---" * 6 + "|"
    )
    for name, log in scores.items():
        if chosen := choose([other for other in scores.values() if other is not log]):
            show(name, "chosen on the others", log[chosen], ", ".join(changes(chosen)) or "as shipped")
        else:
            print(f"| {name} | chosen on the others | | | | none is safe on them all |")
        show(name, "shipped", log[SHIPPED])
        safe = {method: score for method, score in rules[name].items() if is_safe(score)}
        best = max(safe, key=lambda method: safe[method][2])
        show(name, "best simple rule", safe[best], best)
    safe_on_all = sum(all(is_safe(log[setting]) for log in scores.values()) for setting in log)
    print(f"\n{safe_on_all:,} of {len(log):,} settings are safe on every log. Shipped: {SHIPPED}")


if __name__ == "__main__":
    main()
