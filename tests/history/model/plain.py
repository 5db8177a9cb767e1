"""What the manual says that a key has. It knows nothing of journals, disks or uploads."""

from dataclasses import dataclass, field, replace

LAST, EVERY = 2, 2


@dataclass(frozen=True)
class Line:
    corpus: int
    conf: int
    history: tuple = ()
    kept: tuple = ()  # the steps that have a checkpoint
    is_finished: bool = False
    start: tuple | None = None  # a branch's
    is_mixed: bool = False  # It has gone on after a change, as the user asked.
    before: "Line | None" = None  # what `--undo` gives

    def reach(self, history):
        kept = (*self.kept, len(history))
        kept = tuple(step for step in kept if step in kept[-LAST:] or step % EVERY == 0)
        return replace(self, history=history, kept=kept)

    def restorable(self):
        found = {("checkpoint", self.history[:step]) for step in self.kept}
        return found | ({("output", self.history)} if self.is_finished else set())


@dataclass
class Key:
    line: Line | None = None
    aside: list = field(default_factory=list)  # the newest first

    def switch_to(self, line):
        self.aside, self.line = [*filter(None, [self.line]), *self.aside], line

    def submit(self, conf):
        """An output that read another file is set aside, even if the task then does not run."""
        if self.line and self.line.is_finished and self.line.conf != conf:
            same = (line for line in self.aside if line.is_finished and line.conf == conf)
            self.switch_to(next(same, None))

    def roll_back(self, step):
        line = self.line
        kept = tuple(other for other in line.kept if other <= step)
        if line.is_finished or kept != line.kept:
            history = line.history[:step]
            self.switch_to(
                replace(line, history=history, kept=kept, is_finished=False, before=line)
            )

    def can_undo(self):
        return bool(self.line) and any(self.line.before is line for line in self.aside)

    def restorable(self):
        return {one for line in filter(None, [self.line, *self.aside]) for one in line.restorable()}
