"""Speech witnesses as WAV files, in a folder of their own."""

import hashlib
import io
from pathlib import Path

import numpy as np

from lipjax.audio.certificates import AudioResult
from lipjax.audio.network import AudioNetwork
from lipjax.data.atomic import real_path, replacing
from lipjax.data.clips import Clip, as_clip, read_clip, write_float_wav
from lipjax.data.folders import WITNESS_MARK, is_witness
from lipjax.errors import LipjaxError


def require_witness_folder(folder: Path) -> None:
    """Among other files, as in a class's folder, witnesses would be taken for data."""
    if not real_path(folder).exists():
        return
    if not folder.is_dir() or not all(path.name.startswith(".") or is_witness(path) for path in folder.iterdir()):
        raise LipjaxError(
            f"{folder}: holds other things than witnesses, so it is left alone; give --witnesses a new folder"
        )


def write_witnesses(network: AudioNetwork, clips: list[Clip], result: AudioResult, folder: Path) -> list[str | None]:
    """Write each witness with its clip's rate and channels, and check it as it is read back."""
    paths: list[str | None] = [None] * len(clips)
    for row, (clip, witness) in enumerate(zip(clips, result.witness, strict=True)):
        if witness is None:
            continue
        content = io.BytesIO()
        write_float_wav(content, witness, int(result.sample_rate[row]))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / WITNESS_MARK).touch()
        # Named by content, so that no run replaces the witness that an earlier result names.
        path = folder / f"{Path(clip.name).stem[:100]}-{hashlib.sha256(content.getvalue()).hexdigest()[:8]}.wav"
        with replacing(path) as file:
            file.write(content.getvalue())
        claims, found = result.threat.claims(network, [clip]), as_clip(path, 0)
        samples = read_clip(found, network.rate, network.length).samples
        moves, logits = (
            np.abs(samples - claims.original(0)[: len(samples)]),
            result.threat.claims(network, [found]).logits,
        )
        if not (claims.is_broken(0, logits[0]) and (moves <= claims.radii[0]).all()):
            raise OSError(f"{path}: does not hold once it is read back; was a file changed during the run?")
        paths[row] = str(path)
    return paths
