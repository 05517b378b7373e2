"""A model's `teacher`, which is a moving average of its `encoder.transformer`, the student."""

from torch import Tensor, nn

STUDENT = "encoder.transformer"


def copy_student(model: nn.Module) -> None:
    model.get_submodule("teacher").load_state_dict(model.get_submodule(STUDENT).state_dict())


def follow_student(model: nn.Module, rate: Tensor) -> None:
    """Move the teacher this share of the way to the student, in fp32: in bf16 so small a step would be rounded away."""
    rate = rate.reshape(())
    students, teachers = (model.get_submodule(name).parameters() for name in (STUDENT, "teacher"))
    for student, teacher in zip(students, teachers, strict=True):
        teacher.add_((student - teacher) * rate)
