"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

import lipjax
from lipjax.cli import options
from lipjax.cli.inputs import open_data, open_model
from lipjax.cli.progress import showing_progress
from lipjax.cli.terminal import note


def export(
    model: options.Model,
    data: Annotated[list[str], typer.Argument(metavar="AUDIO_FOLDER", help="A folder of clips, or single clips.")],
    out: Annotated[Path, typer.Option(help="A new folder for the network, the properties and instances.csv.")],
    epsilon: options.Epsilon,
    domain: options.Domain = None,
    delta: options.Delta = None,
    timeout: Annotated[float, typer.Option(help="The seconds that instances.csv gives each instance.")] = 60,
    words: options.Words = None,
    unknown: options.Unknown = False,
    split: options.Split = None,
    sample_rate: options.SampleRate = None,
    normalise: options.Normalise = True,
    class_names: options.OnnxClasses = None,
) -> None:
    """Write a speech model and a property for each clip as ONNX and VNN-LIB, for any verifier."""
    arguments = dict(locals())
    options.start_jax()
    loaded = open_model(arguments)
    clips = (clip for rows in open_data(arguments, True, loaded).batches() for clip in rows.items)
    with showing_progress(None):
        listing = lipjax.export(loaded, clips, out, **options.given(arguments, "epsilon", "domain", "delta", "timeout"))
    note(f"Wrote {listing}")
