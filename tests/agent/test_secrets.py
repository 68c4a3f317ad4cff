"""Reports are passed around, so they hold no secrets."""

import gzip
import os
import stat
import sys

import pytest

from stacktree.agent.sample.masking import is_secret, masked, masked_code
from tests.readers.samples import prefixed, traceback

RANDOM = "a1B2c3" * 6


@pytest.mark.parametrize("name", ["userPin", "accessToken", "APIKey", "HFToken", "dbPwd", "HF_TOKEN", "accesstoken"])
def test_secret_names(name):
    assert is_secret(name)


@pytest.mark.parametrize("name", ["numTokens", "monkey", "spinCount", "author", "globalStep"])
def test_harmless_names(name):
    assert not is_secret(name)


@pytest.mark.parametrize(
    "template",
    [
        'load("llama", token="{}")',
        'load("llama", useAuthToken=r"{}", rank=0)',
        "connect('postgres://alice:{}@db/runs')",
        'fetch(f"https://{}@git.example/{{name}}")',
        'get(url, headers={{"Authorization": "{}"}})',
        'os.environ["WANDB_API_KEY"] = "{}"',
        'os.environ.setdefault("DB_PASSWORD", "{}")',
        'password: str = "{}"',
        'login("{}")',
        'get(url, auth=("***", "{}"))',
        'run("fetch --api-key {} --quiet")',
        'get("https://example.org/a?sig={}&page=2")',
    ],
)
def test_secrets_in_statements(template):
    assert masked_code(template.format("hunter2")) == template.format("***")


@pytest.mark.parametrize(
    "template",
    [
        "sshpass -p {} ssh {{host}}",
        "kubectl --token={} exec -i {{host}} --",
        "env HF_TOKEN={} docker exec -i {{host}}",
        "curl -s -u alice:{} example.org",
        "OSError: cannot reach https://alice:{}@example.org/a",
        "OSError: cannot reach https://alice:{}",
        "Config(password='{}', step=3)",
    ],
)
def test_secrets_in_text(template):
    assert masked(template.format("hunter2")) == template.format("***")


@pytest.mark.parametrize("secret", [f"hf_{'aB' * 17}", f"sk-proj-{RANDOM}", RANDOM, "eyJhbGciOiJI.eyJzdWIiOi.SflKxw"])
def test_secrets_are_known_by_their_shape(secret):
    assert secret[-12:] not in masked(f"401 for {secret}.") + masked_code(f'hub.open("{secret}")')


@pytest.mark.parametrize(
    "statement",
    [
        'load("llama", token=args.token)',
        "comm.recv(source=(rank + 1) % size, tag=1234)",
        "DataLoader(data, pin_memory=True, key=len)",
        'init_process_group("nccl", init_method="tcp://node1:29500")',
        'Wav2Vec2ForSequenceClassification.load("/data/run_2026_01_05/step_100000")',
    ],
)
def test_other_statements_stay(statement):
    assert masked_code(statement) == statement


@pytest.mark.parametrize(
    "text",
    ["KeyError: 'loss'", "the token is missing", "in _ZN4c10d16ProcessGroupNCCL8WorkNCCL4waitEv", "tcp://node1:29500"],
)
def test_other_text_stays(text):
    assert masked(text) == text


def everything_in(folder):
    contents = [path.read_bytes() for path in folder.iterdir() if path.is_file()]
    return b"".join([*contents, gzip.decompress((folder / "snapshot.json.gz").read_bytes())]).decode("latin-1")


def test_no_file_of_a_report_has_a_log_s_secrets(stacktree, tmp_path):
    log = prefixed("[rank1]: ", traceback("OSError: no https://a:hunter2@hub", 'fetch(name, token="hunter3")'))
    assert stacktree("report", "-", "-o", "out", input=log).returncode == 0
    assert "hunter" not in everything_in(tmp_path / "out")
    assert "fetch(name" in everything_in(tmp_path / "out")
    assert stacktree("report", "out", "--no-source", "-o", "bare").returncode == 0
    assert "fetch(name" not in everything_in(tmp_path / "bare")


def test_the_folder_of_last_resort_is_private(stacktree, tmp_path):
    log = prefixed("[rank1]: ", traceback("OSError: no"))
    stacktree("report", "-", "-o", "/dev/null/out", input=log, env={"TMPDIR": tmp_path})
    (folder,) = tmp_path.glob("stacktree-*")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.live
def test_a_live_job_s_secrets_are_masked_and_no_frame_is_lost(start_job, stacktree, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    (folder / "hub.py").write_text(
        "import time\ndef download(url):\n    print('ready', flush=True); time.sleep(3600)\n"
    )
    (tmp_path / "job.py").write_text(
        "import hub\ndef main(userPin=4321, step=7):\n    hub.download('https://a:hunter2@hub')\nmain()\n"
    )
    job = start_job(sys.executable, "job.py", tmp_path.name, env={"RANK": 0, "PYTHONPATH": folder})
    job.wait_for_output("ready")
    target = "--exec", "env TOKEN=hunter3", "--match", f"job.py {tmp_path.name}|--password=hunter4"
    report = stacktree("attach", *target, "--samples", 1, "-o", "out", "-f", "json").json()
    assert [frame["function"] for frame in report["classes"][0]["frames"]] == ["<module>", "main", "download"]
    saved = everything_in(tmp_path / "out")
    assert "https://a:***@hub" in saved
    assert not [word for word in ("hunter2", "hunter3", "hunter4", "userPin") if word in saved]
