"""The file in which a run keeps its classifier and its blend: arrays and JSON, and no code."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from etude.core.errors import InputError, newer_format
from etude.core.files import atomically
from etude.core.text import describe
from etude.embed.encoder import Encoder, Vectors
from etude.rivals.blend import Blend
from etude.rivals.classifier import Classifier
from etude.rivals.features import Ngrams
from etude.rivals.rival import Rival
from etude.rivals.texts import Template

FILE, FORMAT = "rival.safetensors", "1"
PROBES = ("My order has not come, and I want my money back.", "Wie wird das Wetter am 3. Mai?")
"""An embedder is known by what it makes of these, since its name may move to other weights."""
PROBE_TOLERANCE = 0.02


def save_rival(run: Path, rival: Rival, blend: Blend) -> None:
    """For a rival of labels, into the run's folder."""
    classifier = rival.predictor
    assert isinstance(classifier, Classifier)
    facts = {
        "labels": classifier.labels,
        "template": asdict(rival.template),
        "fitted_on": rival.fitted_on,
        "blend": asdict(blend),
    }
    arrays = {"weights": classifier.weights, "bias": classifier.bias}
    if isinstance(classifier.features, Ngrams):
        facts["terms"], arrays["idf"] = classifier.features.terms, classifier.features.idf
    else:
        arrays["probes"] = classifier.features.queries(PROBES)
    text = json.dumps(facts)
    metadata = {"format": FORMAT, "facts": text, "checksum": _checksum(text, arrays)}
    with atomically(run / FILE) as path:
        path.write_bytes(save({k: np.ascontiguousarray(v) for k, v in arrays.items()}, metadata))


@dataclass(frozen=True)
class KeptRival:
    """A rival that has a say in a run's answers. `checksum` covers it and the blend."""

    path: Path
    blend: Blend
    checksum: str

    def load(self, embedder: str) -> Rival:
        with _reading(self.path):
            facts, arrays, _ = _read(self.path)
            features: Encoder | Ngrams
            if "terms" in facts:
                features = Ngrams(facts["terms"], arrays["idf"])
            else:
                features = _same_encoder(embedder, arrays["probes"], self.path)
            classifier = Classifier(features, facts["labels"], arrays["weights"], arrays["bias"])
            if classifier.probabilities(PROBES).shape != (len(PROBES), len(classifier.labels)):
                raise ValueError("its labels and its weights differ in number")
            return Rival(classifier, Template(**facts["template"]), facts["fitted_on"])


def find_rival(run: Path) -> KeptRival | None:
    """None if the run keeps no rival, or its model answers alone. It loads no embedder."""
    path = run / FILE
    if not path.exists():
        return None
    with _reading(path):
        facts, _, checksum = _read(path)
        blend = Blend(**{name: float(value) for name, value in facts["blend"].items()})
    return None if blend.answerer == "model" else KeptRival(path, blend, checksum)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is damaged. Restore it, or let the model answer alone with --no-rival. "
            f"{describe(error)}"
        ) from None


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Vectors], str]:
    with safe_open(path, "numpy") as file:
        metadata, names = file.metadata(), file.keys()
        if metadata["format"] != FORMAT:
            raise newer_format(path, metadata["format"], FORMAT)
        arrays = {name: file.get_tensor(name) for name in names}
    if metadata["checksum"] != _checksum(metadata["facts"], arrays):
        raise ValueError("its checksum does not match")
    return json.loads(metadata["facts"]), arrays, metadata["checksum"]


def _checksum(facts: str, arrays: Mapping[str, Vectors]) -> str:
    digest = hashlib.blake2b(facts.encode(), digest_size=16)
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _same_encoder(embedder: str, probes: Vectors, path: Path) -> Encoder:
    encoder = Encoder(embedder)
    found = encoder.queries(PROBES)
    if found.shape != probes.shape or np.linalg.norm(found - probes) > PROBE_TOLERANCE:
        raise InputError(
            f"{path} was fitted with another embedder than {embedder} now is. Give that one as "
            "--embedder, or let the model answer alone with --no-rival."
        )
    return encoder
