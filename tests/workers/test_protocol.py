"""The plugin's side of the protocol, against the sample messages that the binary is tested with."""

import json
import socket
from pathlib import Path

import pytest
from accelrun import protocol
from accelrun._record import Record
from accelrun.shared.binary import BinaryError
from accelrun.shared.channel import Channel, ChannelClosed

SAMPLES = Path(__file__).parent.parent / "data" / "protocol"
DIRECTIONS = {
    "query-to-binary": protocol.QUERY_TO_BINARY,
    "binary-to-query": protocol.BINARY_TO_QUERY,
    "controller-to-binary": protocol.CONTROLLER_TO_BINARY,
    "binary-to-controller": protocol.BINARY_TO_CONTROLLER,
    "worker-to-binary": protocol.WORKER_TO_BINARY,
    "binary-to-worker": protocol.BINARY_TO_WORKER,
}


def samples(direction):
    return (SAMPLES / f"{direction}.jsonl").read_bytes().splitlines()


def decoded(direction):
    return [protocol.decode(line, DIRECTIONS[direction]) for line in samples(direction)]


def to_controller(kind, **fields):
    return protocol.decode(json.dumps({kind: fields}).encode(), protocol.BINARY_TO_CONTROLLER)


@pytest.fixture
def connection():
    """A worker's channel, and the binary's end of it."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        yield Channel(ours.fileno(), protocol.BINARY_TO_WORKER), theirs


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_each_sample_is_decoded_and_encoded_without_loss(direction):
    for line, message in zip(samples(direction), decoded(direction), strict=True):
        assert protocol.encode(message) == line + b"\n"


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_each_kind_has_a_sample(direction):
    assert set(map(type, decoded(direction))) == set(DIRECTIONS[direction].values())


def test_each_class_is_in_a_sample_as_a_message_or_a_part_of_one():
    def classes(value):
        if isinstance(value, Record):
            return {type(value)} | classes(vars(value))
        if isinstance(value, dict):
            return classes(list(value.values()))
        return set().union(*map(classes, value)) if isinstance(value, list) else set()

    defined = {kind for kind in vars(protocol).values() if type(kind) is type}
    records = {kind for kind in defined if issubclass(kind, Record)} - {Record}
    assert classes([decoded(direction) for direction in DIRECTIONS]) == records


def test_a_verdicts_optional_fields_may_be_null_or_left_out():
    nulls = dict.fromkeys(["reports", "skip", "fail", "sections", "xfail_reason", "properties"])
    verdict = to_controller("verdict", id="a", **nulls)
    assert verdict == to_controller("verdict", id="a")
    assert (verdict.reports, verdict.sections, verdict.xfail_reason) == (None, (), None)


def test_an_unknown_field_is_ignored():
    assert to_controller("notice", text="a", colour="red") == protocol.Notice(text="a")


def test_an_unknown_kind_or_a_missing_field_is_named():
    with pytest.raises(protocol.ProtocolError, match="unknown kind 'retire'"):
        to_controller("retire")
    with pytest.raises(protocol.ProtocolError, match=r"'notice'.* lacks the field 'text'"):
        to_controller("notice")


def test_a_request_checks_the_kind_of_its_reply(connection):
    channel, binary = connection
    binary.sendall(b'{"next":{"test":["a",0]}}\n{"retire":{"is_disposable":false}}\n')
    assert channel.ask(protocol.AskNext(), protocol.Next).test == ("a", 0)
    with pytest.raises(protocol.ProtocolError, match=r"expected Next .* got Retire"):
        channel.ask(protocol.AskNext(), protocol.Next)
    binary.close()
    with pytest.raises(ChannelClosed):
        channel.receive()


def test_an_error_shows_its_details_and_then_its_hint():
    error = to_controller("error", message="broken", hint="mend it", details="a\nb", usage=False)
    assert str(BinaryError.of(error)) == "broken\na\nb\nhint: mend it"


def test_an_id_with_a_lone_surrogate_is_known_when_it_comes_back():
    line = protocol.encode(protocol.Verdict(id="test[\udc80]"))
    verdict = protocol.decode(line, protocol.BINARY_TO_CONTROLLER)
    assert verdict.id == protocol.on_the_wire("test[\udc80]")
