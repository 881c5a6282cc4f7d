from pathlib import Path

import pytest

from tune.core.errors import SpecError
from tune.trainers.sb3.zoo.python_strings import read_python


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (" dict(a=-2,\n b=+1e-5, c=None, d=True,)", {"a": -2, "b": 1e-5, "c": None, "d": True}),
        ("{'net_arch': dict(pi=[8], vf=(4, 4))}", {"net_arch": {"pi": [8], "vf": [4, 4]}}),
        ("dict(activation_fn=nn.LeakyReLU)", {"activation_fn": "leakyrelu"}),
        ("dict(activation_fn=th.nn.Tanh)", {"activation_fn": "tanh"}),
        ("dict(inner=dict(activation_fn=torch.nn.ELU))", {"inner": {"activation_fn": "elu"}}),
        ("dict(optimizer_class=th.optim.AdamW)", {"optimizer_class": "AdamW"}),
        ("dict(optimizer_class=RMSpropTFLike)", {"optimizer_class": "RMSpropTFLike"}),
        ("dict(head_class=get_class_by_name('mine.Head'))", {"head_class": "mine.Head"}),
    ],
)
def test_reads_plain_values_and_known_classes(text, value):
    assert read_python(text, "policy_kwargs") == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dict(a=open('written', 'w'))", "nothing is run"),
        ("dict(activation_fn=open('written', 'w'))", "nothing is run"),
        ("dict(net_arch=[64] * 2)", "cannot read `[64] * 2`"),
        ("dict(activation_fn=nn.Relu)", "Did you mean 'nn.ReLU'?"),
        ("dict(other=nn.ReLU)", "cannot read `nn.ReLU`"),  # a study would pass it as text
        ("dict(**other)", "plain name"),
        ("{1: 2}", "plain name"),
        ("dict(a=1, a=2)", "given once"),
        ("dict(a=1e999)", "cannot read"),
        ("dict(a=b'x')", "cannot read"),
        ("dict(a=1", "not valid Python"),
        ("\0", "not valid Python"),
        ("[" * 100 + "]" * 100, "nested too deeply"),
        ("-" * 100_000 + "1", "nested too deeply"),
        ("a" + ".a" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_refuses_everything_else(text, cause):
    with pytest.raises(SpecError) as refusal:
        read_python(text, "policy_kwargs")
    assert cause in str(refusal.value)
    assert refusal.value.path == ("policy_kwargs",)
    assert not Path("written").exists()
