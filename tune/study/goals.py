"""Whether a metric's name leaves any doubt about its goal."""

import re

_HIGHER = re.compile(
    r"returns?|rewards?|rew|scores?|acc|accuracy|success|f1|auc|auroc|precision|recall|r2|bleu|rouge|m?iou|dice"
    r"|wins?|winrate|fitness|profit|sharpe|throughput"
)
_LOWER = re.compile(
    r"loss(es)?|err(or)?s?|costs?|r?mse|mae|nll|perplexity|regret|penalty|neg(ative)?|brier|fid|std|var(iance)?"
    r"|gap|time|seconds|latency|distance|risk|anomaly|drawdown|to|until"
)


def higher_is_better(name: str) -> bool:
    """It is true only if the name says so and nothing in it says otherwise, as in `reward_loss`."""
    words = re.findall(r"[a-z]+\d*", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower())
    words += [word.rstrip("0123456789") for word in words]
    return any(map(_HIGHER.fullmatch, words)) and not any(map(_LOWER.fullmatch, words))
