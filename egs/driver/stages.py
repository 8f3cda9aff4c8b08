"""The stage table, and the loop that runs each unfinished stage."""

import argparse
import logging
from collections.abc import Callable, Sequence

from egs.driver import decode, deploy, done_files, prepare, results, training
from egs.driver.workspace import Workspace, build_parser
from joint.cli.command import run_command
from joint.errors import JointError

log = logging.getLogger("egs")

# Stage -> its function, whose docstring is logged, and the stages whose output it reads.
STAGES: dict[int, tuple[Callable[[Workspace], None], tuple[int, ...]]] = {
    1: (prepare.fetch_corpus, ()),
    2: (prepare.prepare_corpus, (1,)),
    3: (prepare.split_corpus, (2,)),
    4: (prepare.extract_features, (3,)),
    5: (training.train_vocoder, (3,)),
    6: (training.train_models, (3,)),
    7: (training.build_language_model, (3,)),
    8: (decode.decode_test_sets, (6, 7)),
    9: (results.write_results, (5, 8)),
    10: (deploy.pack_model, (5, 6, 7)),
    11: (training.train_encoders, (10,)),
    12: (deploy.export_onnx_bundle, (11,)),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the recipe that `argv` names, and return the exit status."""
    parser = build_parser()
    parser.set_defaults(handler=_run_stages)
    return run_command(parser, argv)


def _run_stages(options: argparse.Namespace) -> None:
    workspace = Workspace(options)
    for stage in STAGES:
        if options.stage <= stage <= options.stop_stage:
            _run_stage(workspace, stage)


def _run_stage(workspace: Workspace, stage: int) -> None:
    """Run `stage`, unless its done file has the digests of the current options and inputs."""
    function, dependencies = STAGES[stage][0], _list_dependencies(workspace, stage)
    for dependency in dependencies:
        if not done_files.get_done_file(workspace, dependency).exists():
            raise JointError(f"stage {stage} needs stage {dependency}, which has not finished in {workspace.root}")
    _check_skipped_dependencies(workspace, stage)
    training.migrate_runs(workspace)
    done_file, digests = done_files.get_done_file(workspace, stage), done_files.compute_digests(workspace, stage)
    done_files.migrate_done_file(workspace, stage, dependencies, digests)
    is_finished = done_files.read_digests(done_file) == digests
    done_file.parent.mkdir(parents=True, exist_ok=True)
    file_handler = logging.FileHandler(done_file.with_suffix(".log"), encoding="utf-8")
    console_handler = logging.StreamHandler()
    console_handler.setLevel(logging.INFO)
    for logger in (log, logging.getLogger("joint")):
        logger.handlers = [file_handler, console_handler]
        logger.setLevel(logging.DEBUG)
    try:
        log.info("stage %d: %s%s", stage, function.__doc__, " Already done." if is_finished else "")
        if not is_finished or prepare.has_missing_audio(workspace, stage):
            done_file.unlink(missing_ok=True)
            function(workspace)
            done_files.write_digests(done_file, digests)
    except JointError as error:
        log.debug("failed: %s", error)
        raise
    finally:
        file_handler.close()


def _list_dependencies(workspace: Workspace, stage: int) -> tuple[int, ...]:
    reads_vocoder = stage == 6 and workspace.list_run_directories("vocoder_finetune")
    return STAGES[stage][1] + ((5,) if reads_vocoder else ())


def _check_skipped_dependencies(workspace: Workspace, stage: int) -> None:
    """Raise if `stage` depends on one before --stage whose inputs have changed since it finished."""
    required = {stage}
    for earlier in range(stage, done_files.LAST_DATA_STAGE, -1):
        if earlier in required:
            required.update(_list_dependencies(workspace, earlier))
            if earlier < workspace.options.stage and (name := done_files.find_changed_input(workspace, earlier)):
                raise JointError(f"{name} has changed since stage {earlier} finished: run with --stage {earlier}")
