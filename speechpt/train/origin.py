"""Complete the config of a run that starts from a trained model, which decides the architecture and the recipe."""

from collections.abc import Callable

from speechpt.interop.pretrained import Pretrained
from speechpt.checkpoint.run_folder import RunFolder, open_checkpoint
from speechpt.config.schema import Config, inherited
from speechpt.util.console import say
from speechpt.util.paths import locate
from speechpt.train.start import check_same_kind, check_same_model, check_same_run, open_origin


def fit_to_origin(config: Config, load_again: Callable[[Config], Config]) -> tuple[Config, Pretrained | None]:
    """Also returns that model, unless a checkpoint to resume from stands in for it."""
    run, origin = RunFolder(locate(config.checkpoint.save_dir)), None
    if checkpoint := run.newest_whole(with_moments=False, with_weights=False):
        check_same_run(config, run, checkpoint)
    elif config.checkpoint.restore_file:
        check_same_kind(config, checkpoint := open_checkpoint(config.checkpoint.restore_file))
    if checkpoint:
        theirs, source = checkpoint.config, str(checkpoint.folder)
    else:
        origin = open_origin(config)
        theirs, source = origin.config, origin.source

    fitted = load_again(theirs)
    check_same_model(fitted, theirs, source)  # which an override may have contradicted
    usual, before, after = map(inherited, (Config(), config, fitted))
    if replaced := [key for key in before if before[key] not in (usual[key], after[key])]:
        say(f"{source} decides these keys, in place of the config: {', '.join(replaced)}.")
    return fitted, origin
