"""The tasks that compete for the shared layers."""

from joint.config.joint_training import JointTrainConfig
from joint.registry import get_loss_tasks
from joint.train.joint.heads import TASK_HEADS


def get_task_losses(config: JointTrainConfig) -> dict[str, list[str]]:
    """Return the names in `config.weights` grouped by task, with the built-in tasks first."""
    loss_tasks, groups = get_loss_tasks(), {task: list[str]() for task in (*TASK_HEADS, "match")}
    for name in sorted(config.weights.keys() & loss_tasks):
        groups.setdefault(loss_tasks[name], []).append(name)
    return groups
