"""A real Prometheus server scrapes the page on loopback, and must give back what was written."""

import json
import re
import socket
import subprocess
import threading
import time
from contextlib import closing
from dataclasses import asdict
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlencode

import pytest
from tables import A

import tbe

ROOT = Path(__file__).parents[2]
NAMES = ["plain", 'x"} 1\nforged{a="', "\\n\\", "\r\t\x1b[2J", "é語😀", "# HELP {a=b},"]


def scrape(page: str, folder: Path) -> list[dict]:
    """Returns the samples that Prometheus has stored after it has scraped the page."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.end_headers()
            self.wfile.write(page.encode())

    install = [ROOT / "tools/cached_env.sh", "prometheus", ROOT / "tests/python/prometheus-env.txt"]
    program = Path(subprocess.check_output(install, text=True).strip(), "bin/prometheus")
    with HTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        targets = [{"targets": [f"127.0.0.1:{site.server_port}"]}]
        job = {"job_name": "tbe", "scrape_interval": "1s", "static_configs": targets}
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            listening = f"127.0.0.1:{unused.getsockname()[1]}"
        command = [program, f"--web.listen-address={listening}"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as server:
            try:
                assert any(b"ready to receive web requests" in line for line in server.stderr)
                deadline = time.monotonic() + 60
                while not ask(listening, "query", query="up == 1")["result"]:
                    assert time.monotonic() < deadline, ask(listening, "targets")
                    time.sleep(0.2)
                return ask(listening, "query", query='{__name__=~".+", job="tbe"}')["result"]
            finally:
                server.kill()
                site.shutdown()


def ask(server: str, what: str, **parameters: str) -> dict:
    with closing(HTTPConnection(server)) as connection:
        connection.request("GET", f"/api/v1/{what}?{urlencode(parameters)}")
        return json.load(connection.getresponse())["data"]


def test_prometheus_reads_back_every_counter_and_name(tmp_path: Path) -> None:
    metadata = {name: name[::-1] for name in NAMES}
    tables = dict.fromkeys(NAMES, A)
    tbe.quantize(tables, keys={"plain": [1, 2, 3]}).save(tmp_path / "m", metadata=metadata)
    models = {name: tbe.load(tmp_path / "m", bad_ids="skip") for name in NAMES[:2]}
    models["plain"].lookup([1, 5, 6, 9], [0, 3, 4], features=NAMES[:2])
    page = tbe.to_prometheus(models, {"zone": NAMES[2]})

    expected = {}
    for name, model in models.items():

        def expect(metric: str, number: int, model: str = name, /, **labels: str) -> None:
            labels |= {"model": model, "zone": NAMES[2]}
            expected["tbe_" + metric, frozenset(labels.items())] = number

        stats = asdict(model.stats())
        expect("build_info", 1, version=tbe.__version__)
        for key, value in stats.pop("metadata").items():
            expect("metadata_info", 1, key=key, value=value)
        for table, counters in stats.pop("tables").items():
            expect("table_info", 1, table=table, residence=counters.pop("residence"))
            for counter, number in counters.items():
                expect("table_" + counter, number or 0, table=table)
        for counter, number in stats.items():
            expect(counter, number or 0)

    stored = {}
    for sample in scrape(page, tmp_path):
        labels = sample["metric"]
        metric = labels.pop("__name__").removesuffix("_total")
        del labels["job"], labels["instance"]
        if metric != "up" and not metric.startswith("scrape_"):
            stored[metric, frozenset(labels.items())] = int(sample["value"][1])
    assert stored == expected
    assert {dict(labels).get("key") for _, labels in stored} == {None, *NAMES}

    manual = (ROOT / "docs/diagnosing.md").read_text()
    assert set(re.findall(r"^# TYPE (\w+)", page, re.M)) <= set(re.findall(r"`(tbe_\w+)`", manual))


def test_bad_labels_and_models_are_refused(model: tbe.Model) -> None:
    with pytest.raises(ValueError, match='cannot be named "a-b"'):
        tbe.to_prometheus(model, {"a-b": "x"})
    with pytest.raises(ValueError, match='two labels are named "model"'):
        tbe.to_prometheus({"a": model}, {"model": "x"})
    with pytest.raises(TypeError, match="`models` must be"):
        tbe.to_prometheus([model])
