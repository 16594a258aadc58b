"""What messages call a judge and its flags, so that a program with two judges can tell the user which one to mend."""

from dataclasses import dataclass

from minirl.judge.address import KEY_VARIABLE


@dataclass(frozen=True)
class Naming:
    title: str = "judge"
    model_flag: str = "--judge"
    url_flag: str = "--judge-url"
    think_flag: str = "--judge-think-tokens"
    key_variable: str = KEY_VARIABLE  # where its server's key is read from

    @property
    def reasons_anyway(self) -> str:
        return f"reasons although it is told not to, and so gives no ruling. Pass {self.think_flag} 512."


USUAL_NAMING = Naming()
