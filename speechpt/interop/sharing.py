"""Write the folder that `speechpt convert` gives: a model with all that its users need."""

from collections.abc import Callable, Collection

from speechpt.interop.card import model_card
from speechpt.interop.export import class_name, model_files
from speechpt.interop.pretrained import Pretrained
from speechpt.util.ledger import LEDGER
from speechpt.util.outputs import Outputs
from speechpt.util.paths import Place


def write_for_sharing(
    model: Pretrained,
    folder: Place,
    facts: dict[str, str] | None = None,
    check: Callable[[Collection[str]], None] | None = None,
) -> None:
    """Write the model and its card, with no training state and no local path. `facts` are more rows of the card.

    `check` gets the files' names once no other command can write in the folder.
    """
    files = model_files(model)
    files["README.md"] = [model_card(model, folder.name, class_name(model), facts or {}).encode(errors="replace")]
    files["config.json"] = files.pop("config.json")  # last, since it makes the folder a model
    outputs = Outputs(folder)
    with outputs.locked():
        if check:
            check(files)
        outputs.write(files)
        (folder / LEDGER).remove()  # the model is now its owner's, and no later command replaces it
