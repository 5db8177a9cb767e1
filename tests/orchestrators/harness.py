"""What the suite that every orchestrator passes needs of each. See `test_contract.py`."""

from abc import ABC, abstractmethod

ODD = "a \"b' $c $(d) `e` %j \\f #g\nh é"
SECRETS = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]


class Harness(ABC):
    """An orchestrator for one test, and the project in `box` that is submitted to it."""

    orchestrator: str  # its name in the registry
    most_nodes = 1
    without_respot: dict  # settings that leave a task no respot to start

    def submit(self, *arguments, **options):
        return self.box.respot("submit", "--to", self.orchestrator, *arguments, **options)

    def start_waiting(self, *arguments):
        return self.box.start("submit", "--to", self.orchestrator, "--wait", *arguments)

    @abstractmethod
    def pipeline(self, tasks):
        """Write a pipeline with these tasks, and all the settings that they need here."""

    def add_secret(self, name, value):
        """Give it to the tasks that name it."""
        self.box.env[name] = value

    @abstractmethod
    def add_machines(self):
        """Have somewhere for tasks to run."""

    @abstractmethod
    def saying(self, label, text):
        """Wait for a live attempt of a task that has printed this."""

    @abstractmethod
    def interrupt(self, attempt):
        """Take the machine away from what `saying` gave, as a cloud does."""

    @abstractmethod
    def made(self):
        """The ids of what has been made to run tasks and to reconcile them."""

    @abstractmethod
    def unfinished(self):
        """What still runs, or waits to."""

    @abstractmethod
    def left_by_cancel(self):
        """What a cancel of the whole pipeline should have stopped or removed, and has not."""
