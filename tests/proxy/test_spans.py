"""A call can be found from its trace: in the log, in its record, and as a span at an OTLP collector."""

import contextlib
import secrets
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from gateway.server.launch import read_settings
from gateway.settings import ConfigError
from tests.cli.conftest import Cli
from tests.support.caching_provider import CachingProvider
from tests.support.growing import Growing
from tests.support.provider import SECRET
from tests.support.receiver import Receiver
from tests.support.servers import Farebox, eventually, free_port, nanos
from tests.support.tasks import handoff_of

PARENT, CLAUDE = "00f067aa0ba902b7", "anthropic/claude-haiku-4-5"


def attributes(of):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in of.attributes}


class Collector(Receiver):
    """Takes OTLP over HTTP, and reads it by the protocol's own definitions."""

    status = 200

    @property
    def resources(self):
        return [
            each
            for seen in list(self.taken)
            if seen.path == "/v1/traces"
            for each in ExportTraceServiceRequest.FromString(seen.raw).resource_spans
        ]

    def spans(self, trace=None):
        found = (span for each in self.resources for scope in each.scope_spans for span in scope.spans)
        return [span for span in found if trace in (None, span.trace_id.hex())]

    def span(self, trace):
        (span,) = eventually(lambda: self.spans(trace))
        return span


def traced(flags="01"):
    trace = secrets.token_hex(16)
    return trace, {"traceparent": f"00-{trace}-{PARENT}-{flags}"}


@pytest.fixture(scope="module")
def rig(tmp_path_factory, redis_server):
    with contextlib.closing(CachingProvider()) as model, contextlib.closing(Collector()) as collector:
        config = f'otlp_endpoint = "http://127.0.0.1:{collector.port}"\n{model.config()}'
        env = {
            "FAREBOX_REDIS_URL": redis_server.url,
            "FAREBOX_REDIS_PREFIX": "spans",
            "OTEL_BSP_SCHEDULE_DELAY": 20,
            "OTEL_EXPORTER_OTLP_HEADERS": "x-team=platform",
            "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test",
        }
        with contextlib.closing(Farebox(tmp_path_factory.mktemp("spans"), config, **env)) as server:
            yield server.admin, model, collector
            assert server.logged("bug") == []


def test_a_call_is_one_span_under_the_clients_with_its_cost_and_none_of_its_text(rig, root):
    admin, model, collector = rig
    key, conversation, (trace, headers) = admin.open(root), Growing(CLAUDE, 8_000), traced()
    conversation.items[0]["content"] += " a private word"
    conversation.send(key)
    call = key.call_of(conversation.grow().send(key, headers, stream=True))
    span, billed = collector.span(trace), model.billed[-1]
    assert (span.name, span.kind) == ("chat claude-haiku-4-5", Span.SPAN_KIND_CLIENT)
    assert (span.parent_span_id.hex(), span.status.code) == (PARENT, Status.STATUS_CODE_UNSET)
    assert span.start_time_unix_nano < span.end_time_unix_nano and billed.used.reads > 0
    assert attributes(span) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "claude-haiku-4-5",
        "gen_ai.request.max_tokens": 128,
        "gen_ai.request.stream": True,
        "gen_ai.response.model": "claude-haiku-4-5",
        "gen_ai.response.id": f"msg_{model.calls}",
        "gen_ai.usage.input_tokens": billed.used.inputs,
        "gen_ai.usage.output_tokens": billed.used.outputs,
        "gen_ai.usage.cache_read.input_tokens": billed.used.reads,
        "gen_ai.usage.cache_write.input_tokens": billed.used.writes,
        "http.response.status_code": 200,
        "server.address": "127.0.0.1",
        "server.port": model.port,
        "farebox.account": root,
        "farebox.key": key.id,
        "farebox.call_id": call["id"],
        "farebox.route": CLAUDE,
        "farebox.requested_model": CLAUDE,
        "farebox.basis": "usage",
        "farebox.cost": billed.nanos / 1e9,
        "farebox.cost_nanos": nanos(call["charged"]["credits"]),
    }
    service = attributes(collector.resources[-1].resource)
    assert (service["service.name"], service["deployment.environment.name"]) == ("farebox", "test")
    assert collector.taken[-1].headers["x-team"] == "platform"
    sent = b"".join(seen.raw for seen in collector.seen)
    assert not any(text.encode() in sent for text in ("private word", key.secret, SECRET))


def test_a_call_with_no_trace_starts_one_that_its_record_names(rig, root):
    admin, _, collector = rig
    key = admin.open(root)
    call = key.call_of(key.chat(model=CLAUDE, headers={"traceparent": "not one"}))
    span = collector.span(call["trace_id"])
    assert (span.parent_span_id, attributes(span)["farebox.call_id"]) == (b"", call["id"])


def test_a_failure_and_a_402_are_errors_and_strangers_and_unsampled_traces_send_nothing(rig, root):
    admin, model, collector = rig
    key, (unsampled, headers) = admin.open(root, caps={"calls": 2}), traced("00")
    assert key.call_of(key.chat(model=CLAUDE, headers=headers))["trace_id"] == unsampled
    stranger, headers = traced()
    wrong = {"Authorization": f"Bearer {key.secret[:-4]}0000"}
    assert key.chat(model=CLAUDE, headers=headers | wrong).status_code == 401

    trace, headers = traced()
    model.answer({"error": {"message": "a private complaint"}}, status=400)
    key.chat(model=CLAUDE, headers=headers)
    failed = collector.span(trace)
    assert (failed.status.code, failed.status.message) == (Status.STATUS_CODE_ERROR, "")
    assert (attributes(failed)["error.type"], attributes(failed)["farebox.cost_nanos"]) == ("400", 0)

    key.chat(model=CLAUDE)
    trace, headers = traced()
    handoff = handoff_of(key.chat(model=CLAUDE, headers=headers))
    refused = attributes(collector.span(trace))
    assert (refused["error.type"], refused["farebox.handoff_id"]) == ("budget_exceeded", handoff["id"])
    assert collector.spans(unsampled) == collector.spans(stranger) == []


@pytest.mark.parametrize("fault", ["hangs", "refuses"])
def test_no_call_waits_for_a_dead_collector_nor_does_stopping(start_farebox, provider, root, fault):
    """An export may take an hour, and the queue is full after four spans."""
    with contextlib.closing(Collector()) as collector:
        collector.is_hanging = True
        server = start_farebox(
            provider.config(),
            "--otlp-endpoint",
            f"http://127.0.0.1:{collector.port if fault == 'hangs' else free_port()}/v1/traces",
            OTEL_EXPORTER_OTLP_TIMEOUT=3600,
            OTEL_BSP_MAX_QUEUE_SIZE=4,
            OTEL_BSP_MAX_EXPORT_BATCH_SIZE=1,
        )
        key = server.admin.open(root)
        key.chat()
        eventually(lambda: collector.seen or server.logged("library"))
        assert [key.chat().status_code for _ in range(20)] == [200] * 20
        assert server.stop() == 0 and collector.taken == []
        collector.is_hanging = False


def test_the_last_spans_are_sent_when_it_stops(start_farebox, provider, root):
    with contextlib.closing(Collector()) as collector:
        address = f"http://127.0.0.1:{collector.port}"
        server = start_farebox(
            provider.config(), FAREBOX_OTLP_ENDPOINT=address, OTEL_BSP_SCHEDULE_DELAY=3_600_000
        )
        server.admin.open(root).chat()
        assert server.stop() == 0
        assert [attributes(span)["gen_ai.provider.name"] for span in collector.spans()] == ["sim"]


def test_without_a_collector_the_trace_id_is_in_the_log_and_the_record(farebox, admin, root):
    key, (trace, headers) = admin.open(root, caps={"calls": 4}), traced()
    call = key.call_of(key.chat(headers=headers))
    assert call["trace_id"] == key.get("/api/journal", kind="call")["data"][0]["trace_id"] == trace
    lines = eventually(lambda: [line for line in farebox.logged("call") if line["id"] == call["id"]])
    assert [line["trace_id"] for line in lines] == [trace]
    assert (
        trace in Cli(FAREBOX_URL=farebox.url, FAREBOX_API_KEY=key.secret)("calls", "show", call["id"]).stdout
    )
    for value in (f"00-{'0' * 32}-{PARENT}-01", f"ff-{trace}-{PARENT}-01", f"00-{trace}x-{PARENT}-01"):
        assert key.call_of(key.chat(headers={"traceparent": value}))["trace_id"] is None
    assert key.chat(headers=headers).status_code == 402
    assert farebox.logged("refused")[-1]["trace_id"] == trace


def test_an_endpoint_without_the_extra_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "gateway.proxy.spans", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(ConfigError, match=r"farebox\[otel\]"):
        read_settings(None, {"otlp_endpoint": "http://127.0.0.1:4318", "data_dir": tmp_path})
