"""The `model` and `weights` of an entry, as people type them."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from readout_kd.config.fields import Name, Text, as_text, local_path
from readout_kd.errors import UserError
from readout_kd.spec.classifiers import saved_model_name
from readout_kd.spec.clip_models import HUB, is_clip
from readout_kd.spec.model_files import weights_file
from readout_kd.spec.records import MODEL
from readout_kd.spec.settings import PRETRAINED, RANDOM
from readout_kd.util.names import find_name


def model_name(name: str) -> str:
    name = HUB + name.removeprefix("hf_hub:") if name.startswith("hf_hub:") else name
    return name if is_clip(name) else name.lower().removeprefix("timm/")


def short_name(model: str) -> str:
    return Path(model.partition(":")[2]).name if is_clip(model) else model


def _weights(weights: str) -> str:
    if keyword := find_name(weights, (PRETRAINED, RANDOM)):
        return keyword
    if weights.lower().endswith(".safetensors"):
        return weights
    # A folder may be absent where only the results were copied.
    if local_path(Path(weights)).is_dir() or ("/" in weights and not Path(weights).suffix):
        return (Path(weights) / MODEL).as_posix()
    raise ValueError(
        f"'{weights}' must be '{PRETRAINED}', '{RANDOM}', a .safetensors file or a folder that has "
        f"a {MODEL}. Pickled files (.pt, .pth) can run code, so convert those first."
    )


def model_in(weights: Any) -> str | None:
    """The model that the `weights` setting's own files name, if they do."""
    if (file := weights_file(_weights(str(as_text(weights))))) is None:
        return None
    if not file.is_file():
        raise ValueError(f"there is no file {file.absolute()} to take the `model` from.")
    try:
        return saved_model_name(file)
    except UserError as error:
        raise ValueError(str(error)) from None


ModelName = Annotated[Name, AfterValidator(model_name)]
Weights = Annotated[Text, AfterValidator(_weights)]
