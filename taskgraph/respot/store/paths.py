"""Where things lie in a store."""

from respot.files.checksums import digest

MARKER = "respot.json"
PROBES = "probes"
TASKS, INDEX, LEASES, COLLECTING = "tasks", "index", "leases", "gc"
SENT, REUSES = "sent", "reuses"
SHARERS = "pipelines/sharers.json"
TEMPORARY = ".respot-tmp-"  # in a folder store, a write that is under way
SYNCED = "synced"  # beside the copies of an offline W&B folder


def task_path(key: str) -> str:
    return f"{TASKS}/{key}"


def journal_path(key: str) -> str:
    return f"{task_path(key)}/journal"


def record_path(key: str, number: int) -> str:
    return f"{journal_path(key)}/{number:08}.json"


def shelf_path(key: str, name: str) -> str:
    return f"{journal_path(key)}/shelves/{name}.json"


def join_path(key: str, node: int) -> str:
    return f"{task_path(key)}/joins/{node}.json"


def tracking_path(key: str) -> str:
    return f"{task_path(key)}/tracking.json"


def description_path(key: str) -> str:
    return f"{task_path(key)}/about.json"


def index_entry_path(key: str) -> str:
    return f"{INDEX}/{key}.json"


def lease_path(name: str) -> str:
    return f"{LEASES}/{name}.json"


def read_inputs_path(key: str, fingerprint: str) -> str:
    return f"{task_path(key)}/inputs/{fingerprint}.json"


def read_files_path(key: str, name: str) -> str:
    return f"{task_path(key)}/read/{name}.json"


def given_path(key: str, node: int) -> str:
    """Only releases before 0.4.0 write it."""
    return f"{task_path(key)}/given/{node}.json"


def told_path(key: str, message: str, number: int) -> str:
    return f"{task_path(key)}/told/{message}-{number}.json"


def attempts_path(key: str) -> str:
    return f"{task_path(key)}/attempts"


def attempt_path(key: str, attempt: int) -> str:
    return f"{attempts_path(key)}/{attempt:04}"


def checkpoint_path(key: str, attempt: int, upload: int) -> str:
    return f"{attempt_path(key, attempt)}/checkpoints/{upload:06}"


def output_path(key: str, attempt: int) -> str:
    return f"{attempt_path(key, attempt)}/output"


def work_path(key: str, attempt: int) -> str:
    return f"{attempt_path(key, attempt)}/work"


def heartbeat_path(key: str, attempt: int) -> str:
    return f"{attempt_path(key, attempt)}/heartbeat.json"


def report_path(key: str, attempt: int, node: int) -> str:
    return f"{attempt_path(key, attempt)}/nodes/{node}.json"


def alarm_path(key: str, attempt: int) -> str:
    return f"{attempt_path(key, attempt)}/nodes/alarm.json"


def offline_path(key: str, attempt: int) -> str:
    return f"{attempt_path(key, attempt)}/wandb"


def sent_path(key: str, attempt: int, tracker: str) -> str:
    return f"{attempt_path(key, attempt)}/sent-to-{tracker}"


def stream_path(key: str, attempt: int, kind: str) -> str:
    """The folder of a stream's segments. `kind` is "log", or one of the three below."""
    return f"{attempt_path(key, attempt)}/{kind}"


def role_log(role: str) -> str:
    return f"roles/{role}"


def rows_of(node: int) -> str:
    return f"nodes/{node}/rows" if node else "rows"


def row_index_of(node: int) -> str:
    return f"nodes/{node}/index/rows" if node else "index/rows"


def listing_path(file_set: str) -> str:
    return f"{file_set}/listing.jsonl"


def draft_path(listing: str) -> str:
    """It names the files of a project copy or of data while not all of them are there."""
    return f"{listing.removesuffix('.jsonl')}.draft"


def file_path(file_set: str, path: str, *, renamed: bool) -> str:
    return f"{file_set}/renamed/{digest(path)}" if renamed else f"{file_set}/files/{path}"


def node_part_path(file_set: str, node: int) -> str:
    return f"{file_set}/nodes/{node}"


def request_path(file_set: str) -> str:
    return f"{file_set}/request.json"


def address_path(address: str) -> str:
    return f"addresses/{digest(address)}.json"


def runs_path(base: str) -> str:
    return f"runs/{base}"


def run_path(base: str, slot: str) -> str:
    return f"{runs_path(base)}/{slot}.json"


def code_archive_path(content: str) -> str:
    return f"code/{content}.zip"


def code_listing_path(content: str) -> str:
    return f"code/{content}.jsonl"


def data_path(content: str) -> str:
    return f"data/{content}"


def inputs_path(name: str) -> str:
    return f"inputs/{name}.json"


def submission_path(name: str) -> str:
    return f"submissions/{name}.json"


def sent_path_of(pipeline: str, id: str) -> str:
    return f"{SENT}/{digest(pipeline)[:8]}-{id}.json"


def end_path_of(sent: str) -> str:
    return f"{sent.removesuffix('.json')}.end.json"


def label_path(pipeline: str, label: str) -> str:
    return f"labels/{digest([pipeline, label])}.json"


def pipeline_path(pipeline: str) -> str:
    return f"pipelines/{digest(pipeline)}.json"


def reuses_path(pipeline: str) -> str:
    return f"{REUSES}/{digest(pipeline)}.json"
