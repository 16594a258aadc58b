"""What each benchmark runs. A GPU and a CPU run the same code, and differ only in this data."""

from dataclasses import dataclass, replace

LORA_RANK = 16
KL_COEF = 0.01
MEDEC_PROMPT_TOKENS = 306  # the mean assessor prompt of MEDEC-MS's 574 validation notes, in SmolLM2's tokens


@dataclass(frozen=True)
class Steps:
    """GRPO steps on prompts of one length, whose samples all run to the limit."""

    model: str
    prompts: int
    samples: int  # of each prompt
    prompt_tokens: int
    new_tokens: int
    repeats: int = 1  # timed, after one that is not
    warm_up_prompt_tokens: int | None = None  # a CPU compiles nothing, so its untimed step can be a cheap one
    max_memory: float | None = None

    @property
    def tokens(self) -> int:
        return self.prompts * self.samples * self.new_tokens

    def __str__(self) -> str:
        return (
            f"{self.model}, {self.prompts} prompts of {self.prompt_tokens} tokens x {self.samples} samples x "
            f"{self.new_tokens} tokens"
        )


@dataclass(frozen=True)
class Samples:
    """Lengths are drawn evenly from the ranges, ends included."""

    model: str
    prompts: int
    samples: int
    prompt_tokens: tuple[int, int]
    new_tokens: tuple[int, int]
    repeats: int = 1

    def __str__(self) -> str:
        prompt, new = (" to ".join(map(str, sorted(set(ends)))) for ends in (self.prompt_tokens, self.new_tokens))
        return f"{self.model}, {self.prompts} prompts of {prompt} tokens x {self.samples} samples x {new} tokens"


@dataclass(frozen=True)
class Rows:
    model: str
    rows: int
    repeats: int = 1


@dataclass(frozen=True)
class Questions:
    model: str
    questions: int
    sentence_words: int  # 24 makes questions of about 450 tokens
    repeats: int = 1


@dataclass(frozen=True)
class SelfPlay:
    model: str
    judge: str
    steps: int  # all but the first two are timed
    sentence_words: int  # 10 makes prompts about as long as MEDEC's
    settings: tuple[tuple[str, int], ...] = ()  # where they differ from the train command's defaults
    caps: tuple[float, ...] = ()  # GiB under which it must run too


@dataclass(frozen=True)
class Workloads:
    name: str
    time_limit: float  # of one contender, in seconds
    step: Steps
    trl_baseline: str  # the setting that `speedup` is measured against
    trl_micro_batches: tuple[int, ...]  # the first that fits is used
    trl_cache_share: float  # of the memory, for continuous batching. A CPU would spend the step on filling TRL's half
    capped: Steps  # and the same with ten times the prompts
    start: Steps
    gap: Steps
    sampling: Samples
    ragged: Samples
    logprob: Rows
    judge: Questions
    game: SelfPlay


_REFERENCE = Steps("qwen2.5-3b", 32, 8, 384, 256, repeats=3)
GPU = Workloads(
    name="GPU",
    time_limit=1800,
    step=_REFERENCE,
    trl_baseline="trl",
    trl_micro_batches=(32, 16, 8, 4, 2),
    trl_cache_share=0.5,
    capped=replace(_REFERENCE, max_memory=20),
    start=replace(_REFERENCE, repeats=0),
    gap=replace(_REFERENCE, prompts=4, repeats=0),
    sampling=Samples("qwen2.5-3b", 32, 8, (384, 384), (256, 256), repeats=3),
    ragged=Samples("qwen2.5-3b", 128, 8, (200, 700), (32, 512)),
    logprob=Rows("qwen2.5-3b", 16384, repeats=10),
    judge=Questions("medgemma-4b", 256, 24, repeats=3),
    game=SelfPlay("qwen2.5-3b", "medgemma-4b", 10, 10, caps=(24, 48)),
)

# For `make card`, which has minutes for everything.
CARD = replace(GPU, step=replace(_REFERENCE, repeats=2), game=replace(GPU.game, steps=3))

_SHORT = Steps("smollm2-135m", 1, 4, 32, 8, repeats=0)
CPU = Workloads(
    name="CPU",
    time_limit=600,
    step=Steps("smollm2-135m", 2, 8, MEDEC_PROMPT_TOKENS, 48, warm_up_prompt_tokens=4),
    trl_baseline="trl-no-checkpointing",
    trl_micro_batches=(8, 4, 2),
    trl_cache_share=0.1,
    capped=Steps("smollm2-135m", 2, 8, 64, 8, warm_up_prompt_tokens=4, max_memory=3),
    start=_SHORT,
    gap=_SHORT,
    sampling=Samples("smollm2-135m", 2, 8, (48, 48), (16, 16)),
    ragged=Samples("smollm2-135m", 2, 8, (25, 88), (2, 32)),
    logprob=Rows("smollm2-135m", 768),
    judge=Questions("smollm2-135m", 6, 24),
    game=SelfPlay("smollm2-135m", "smollm2-135m", 3, 3, (("batch_size", 2), ("group_size", 2), ("max_new_tokens", 16))),
)

# For checking that the benchmarks run. Its figures mean nothing.
_TINY = Steps("tiny", 2, 2, 9, 5)
TINY = Workloads(
    name="tiny",
    time_limit=300,
    step=replace(_TINY, warm_up_prompt_tokens=4),
    trl_baseline="trl",
    trl_micro_batches=(2,),
    trl_cache_share=0.05,
    capped=replace(_TINY, max_memory=4),
    start=replace(_TINY, repeats=0),
    gap=replace(_TINY, repeats=0),
    sampling=Samples("tiny", 2, 2, (9, 9), (5, 5)),
    ragged=Samples("tiny", 3, 2, (4, 12), (2, 8)),
    logprob=Rows("tiny", 80),
    judge=Questions("tiny", 18, 3),
    game=SelfPlay("tiny", "tiny", 3, 3, (("batch_size", 2), ("max_new_tokens", 6)), caps=(4,)),
)
