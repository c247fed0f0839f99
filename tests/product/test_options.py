"""What holds for the options of every command."""

import click
import pytest

from slurm_predict.cli import backtest, probe, sweep


@pytest.mark.parametrize("command", [backtest.command, probe.command, sweep.run_command])
@pytest.mark.parametrize("text", ["nan", "inf", "-inf", "1e999"])
def test_a_float_must_be_finite(command, text):
    kinds = [param.type for param in command.params if isinstance(param.type, click.types.FloatParamType)]
    assert kinds
    for kind in kinds:
        with pytest.raises(click.BadParameter):
            kind.convert(text, None, None)


@pytest.mark.parametrize("words", ["backtest --predictions link input", "run --output link -- cat input"])
def test_an_output_never_overwrites_an_input(box, words):
    given = box.write("input", "precious")
    (box.work / "link").symlink_to(given)
    assert "would be overwritten" in box.refused(*words.split())
    assert given.read_text() == "precious"
