"""`ferrule.popef` and the `.fpef` bytes, as docs/internals/fpef.md gives them."""

import io
import random
import struct
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import ferrule
from ferrule import popef
from ferrule._base.source import Source
from ferrule._container.reading import read_container
from ferrule._container.writing import Output
from support.popef_files import add_feed, add_tensor, read
from support.programs import run

VERSION_1 = Path(__file__).with_name("version1.fpef")


def contents(path):
    reader = read(path)
    return (
        [(blob.name, blob.executable()) for blob in reader.executables()],
        reader.metadata(),
        [(blob.info, blob.data().tobytes()) for blob in reader.tensors()],
        [(blob.info, [tensor.tobytes() for tensor in blob.data()]) for blob in reader.feeds()],
        [(blob.name, blob.executable, blob.data()) for blob in reader.opaqueBlobs()],
    )


def write_opaque(path, name, data=b"data", mode=popef.WritingMode.OVERWRITE):
    with popef.Writer(path, mode) as writer:
        writer.createOpaqueBlob(name, "").write(data, len(data))
    return path


def opaque_names(path):
    return [blob.name for blob in read(path).opaqueBlobs()]


def seal(data):
    return data + struct.pack("<I", zlib.crc32(data))


def blob_head(kind, name, stored, crc=0, info=b"", codec=0, content=None):
    """A blob up to its payload, from the documentation alone."""
    texts = name + info + bytes(-len(name + info) % 64)
    offset = 64 + len(texts)
    sizes = offset + stored + -stored % 64, offset, stored, stored if content is None else content
    fields = b"BLOB", kind, codec, len(name), 0, len(info), zlib.crc32(texts), *sizes, crc
    return seal(struct.pack("<4sHHIIIIQQQQI", *fields)) + texts


def blob(kind, name, payload, **how):
    head = blob_head(kind, name, len(payload), zlib.crc32(payload), **how)
    return head + payload + bytes(-len(payload) % 64)


def file_head(size, version=1):
    return seal(struct.pack("<8sI4xQ36x", b"\x89FPEF\r\n\x1a", version, 64 + size))


def by_hand(path, *blobs):
    body = b"".join(blobs)
    path.write_bytes(file_head(len(body)) + body)
    return path


names = st.text(max_size=12)
counts = st.integers(0, 2**63 - 1)
indices = st.lists(counts, max_size=3)
options = st.lists(st.builds(popef.Option, name=names, value=names), max_size=2)
anchors = st.builds(
    popef.Anchor,
    name=names,
    handle=names,
    programs=indices,
    type=st.sampled_from(popef.TensorType),
    isPerReplica=st.booleans(),
    useRemoteBuffers=st.booleans(),
    repeats=counts,
    tensorInfo=st.builds(popef.TensorInfo, dataType=st.sampled_from(popef.DataType), shape=indices),
)
metadata = st.builds(
    popef.Metadata,
    anchors=st.lists(anchors, max_size=3),
    programFlow=st.builds(popef.ProgramFlow, load=indices, main=indices, save=indices),
    programsMap=st.dictionaries(counts, names, max_size=3),
    **dict.fromkeys(("executable", "seedHandle"), names),
    **dict.fromkeys(("engineOptions", "deviceOptions"), options),
    **dict.fromkeys(("isInference", "isPOD"), st.booleans()),
    **dict.fromkeys(("deviceIterations", "replicationFactor", "numIpus", "ipuVersion"), counts),
)
tensors = arrays(
    st.sampled_from(list(map(np.dtype, "?efdbBhHiIlL"))), array_shapes(min_dims=0, min_side=0)
)


@settings(max_examples=60)
@given(metadata, tensors, st.integers(1, 3), st.binary(), names, st.booleans())
def test_all_blobs_round_trip(tmp_path, described, tensor, count, data, name, compress):
    path = tmp_path / "m.fpef"
    with popef.Writer(path) as writer:
        writer.createExecutable("net", compress).write(data, len(data))
        writer.writeMetadata(described)
        add_tensor(writer, name, tensor)
    with popef.Writer(path, popef.WritingMode.APPEND) as writer:
        add_feed(writer, name, [tensor] * count)
        writer.createOpaqueBlob(name, "net").write(data, len(data))
    reader = read(path)
    assert reader.executables()[0].executable() == reader.opaqueBlobs()[0].data() == data
    assert reader.metadata() == [described]
    assert reader.tensors()[0].info.name() == reader.opaqueBlobs()[0].name == name
    found = [reader.tensors()[0].data(), *reader.feeds()[0].data()]
    expected = tensor.dtype, tensor.shape, tensor.tobytes()
    assert [(a.dtype, a.shape, a.tobytes()) for a in found] == [expected] * (count + 1)


def test_setters_copy_and_check_their_argument():
    info, anchor, described = popef.TensorInfo(), popef.Anchor(), popef.Metadata()
    info.setShape([2, 3])
    info.setDataType(popef.DataType.S64)
    anchor.setTensorInfo(info)
    info.setShape([7])
    assert anchor.tensorInfo().shape() == [2, 3]
    assert (info.sizeInBytes(), info.dataTypePythonFormat(), info.numpyDType()) == (56, "q", "i8")
    described.setDeviceIteration(4)
    assert described.deviceIterations() == described.deviceIteration() == 4
    with pytest.raises(TypeError, match=r"Anchor\.type"):
        anchor.setType(popef.DataType.F8)
    with pytest.raises(ValueError, match=r"TensorInfo\.shape"):
        info.setShape([-1])


def test_the_version_1_file_opens():
    model = popef.Model(read(VERSION_1))
    assert (model.executable.name, model.metadata.deviceIterations()) == ("affine", 2)
    assert model.executable.executable().startswith(b"PK")
    assert model.tensors[0].data().tolist() == [1, 2, 3]
    assert [tensor.item() for tensor in model.feeds[0].data()] == [10, 20]
    assert model.opaqueBlobs[0].data() == b"m/s"


def test_the_bytes_are_as_documented(tmp_path):
    written = write_opaque(tmp_path / "a.fpef", "note", b"hello")
    assert written.read_bytes() == by_hand(tmp_path / "b", blob(4, b"note", b"hello")).read_bytes()


def test_a_container_goes_through_memory():
    file = io.BytesIO()
    output = Output(file)
    output.add(popef.BlobType.OPAQUE, "plan", b"steps", "net")
    output.commit()
    (found,) = read_container(Source("absent", file.getvalue())).blobs
    assert (found.name, found.executable, found.read()) == ("plan", "net", b"steps")


def test_feeds_can_be_interleaved(tmp_path):
    with popef.Writer(tmp_path / "m.fpef") as writer:
        feeds = writer.createMultiFeedData()
        info = popef.TensorInfo(dataType=popef.DataType.U8, shape=[2])
        feeds.addFeed(popef.FeedDataInfo(name="a", numTensors=2, tensorInfo=info))
        feeds.addFeed(popef.FeedDataInfo(name="b", tensorInfo=info))
        for name, data in zip("abab", (b"12", b"34", b"56", b"78")):
            feeds.write(name, data, 2)
        with pytest.raises(ferrule.Error, match='no feed "c"'):
            feeds.write("c", b"90", 2)
    assert [data for _, data in contents(tmp_path / "m.fpef")[3]] == [
        [b"12", b"56"],
        [b"34", b"78"],
    ]


def test_a_model_spans_files_and_is_chosen_by_name(tmp_path):
    with popef.Writer(tmp_path / "a") as writer:
        for name in ("u", "v"):
            writer.createExecutable(name, False).write(name, 1)
            writer.writeMetadata(popef.Metadata(executable=name, anchors=[popef.Anchor(name=name)]))
    with popef.Writer(tmp_path / "b") as writer:
        add_tensor(writer, "u", np.float32(1))
        add_tensor(writer, "v", np.float32(2))
    (tmp_path / "joined").write_bytes((tmp_path / "a").read_bytes() + (tmp_path / "b").read_bytes())
    write_opaque(tmp_path / "joined", "more", mode=popef.WritingMode.APPEND)
    for reader in (read(tmp_path / "a", tmp_path / "b"), read(tmp_path / "joined")):
        assert [blob.data() for blob in popef.Model(reader, "v").tensors] == [2]
        with pytest.raises(ferrule.Error, match=r'several models.*"u", "v"'):
            popef.Model(reader)
        with pytest.raises(ferrule.Error, match="second executable"):
            reader.parseFile(tmp_path / "a")
    assert opaque_names(tmp_path / "joined") == ["more"]


def test_writers_refuse_what_could_not_be_read(tmp_path):
    path = write_opaque(tmp_path / "m.fpef", "old")
    writer = popef.Writer(path)
    first = writer.createExecutable("net", False)
    with pytest.raises(ferrule.Error, match="the data has 2"):
        first.write(b"ab", 3)
    with pytest.raises(ferrule.Error, match="non-empty name"):
        writer.createExecutable("net", False)
    with pytest.raises(ferrule.Error, match="is closed"):
        first.write(b"ab", 2)
    with pytest.raises(ferrule.Error, match="limit is 4096"):
        writer.createOpaqueBlob("n" * 5000, "")
    short = writer.createTensorData(popef.TensorDataInfo(name="w"))
    with pytest.raises(ferrule.Error, match="got 5 bytes"):
        short.write(b"12345", 5)
    with pytest.raises(ferrule.Error, match="got 0 bytes"):
        writer.close()
    assert opaque_names(path) == ["old"]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("mode", popef.WritingMode)
def test_an_interrupted_writer_leaves_the_earlier_content(tmp_path, mode):
    path = write_opaque(tmp_path / "m.fpef", "old")
    with pytest.raises(KeyboardInterrupt), popef.Writer(path, mode) as writer:
        writer.createOpaqueBlob("lost", "").write(bytes(100_000))
        raise KeyboardInterrupt
    with pytest.warns(RuntimeWarning, match="not closed"):
        popef.Writer(path, mode).createOpaqueBlob("dropped", "")
    script = (
        f"import os; from ferrule.popef import *; w = Writer({str(path)!r}, {mode});"
        "w.createOpaqueBlob('a', '').write(bytes(99999)); w.createOpaqueBlob('b', ''); os._exit(0)"
    )
    run([sys.executable, "-c", script])
    assert opaque_names(write_opaque(path, "new", mode=popef.WritingMode.APPEND)) == ["old", "new"]


def test_an_append_needs_a_fpef_file_of_its_own(tmp_path):
    path, other = write_opaque(tmp_path / "m.fpef", "old"), tmp_path / "other"
    with popef.Writer(path, popef.WritingMode.APPEND), pytest.raises(
        ferrule.Error, match="another"
    ):
        popef.Writer(path, popef.WritingMode.APPEND)
    other.write_bytes(b"precious")
    with pytest.raises(ferrule.Error, match="nothing can be appended"):
        popef.Writer(other, popef.WritingMode.APPEND)
    assert other.read_bytes() == b"precious"


def test_a_reader_outlives_the_replacement_of_its_file(tmp_path):
    reader = read(write_opaque(tmp_path / "m.fpef", "a", b"before"))
    write_opaque(tmp_path / "m.fpef", "a", b"after!")
    assert reader.opaqueBlobs()[0].data() == b"before"


def test_a_large_tensor_is_mapped_and_private(tmp_path):
    values = np.arange(5_000_000, dtype="float32")
    with popef.Writer(tmp_path / "m.fpef") as writer:
        add_tensor(writer, "w", values)
    (tensor,) = read(tmp_path / "m.fpef").tensors()
    mapped = tensor.data()
    mapped[0] = -1
    assert mapped.ctypes.data % 64 == 0
    assert str(tmp_path / "m.fpef") in Path("/proc/self/maps").read_text()
    assert np.array_equal(tensor.data(), values)


def test_opening_a_2_gb_file_reads_headers_only(tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    size, last = 2 << 30, blob(4, b"last", b"end")
    head = blob_head(2, b"w", size, info=b'{"dataType":"U8","shape":[%d]}' % size)
    with open(tmp_path / "m.fpef", "wb") as file:
        file.write(file_head(len(head) + size + len(last)) + head)
        file.seek(size, io.SEEK_CUR)
        file.write(last)
    before = bytes_read()
    reader = read(tmp_path / "m.fpef")
    assert reader.tensors()[0].info.tensorInfo().sizeInBytes() == size
    assert reader.opaqueBlobs()[0].data() == b"end"
    assert bytes_read() - before < 1 << 20


BOMB = zlib.compress(bytes(64 << 20), 1)
REFUSED = {
    "does not expand": lambda: blob(0, b"e", BOMB, codec=1, content=100),
    "expand to the size": lambda: blob(0, b"e", BOMB, codec=1, content=1 << 30),
    "limit is 1 GiB": lambda: blob(0, b"e", BOMB, codec=1, content=1 << 40),
    "limit is 64 GiB": lambda: blob_head(4, b"o", 1 << 60),
    "cannot be": lambda: blob_head(4, b"o", 1 << 30),
    "more than 16 MiB": lambda: blob(1, b"m", bytes(17 << 20)),
    "recursion": lambda: blob(1, b"m", b"[" * 200_000),
    "numIpus": lambda: blob(1, b"m", b'{"numIpus":%s}' % (b"9" * 1_000_000)),
    "does not match": lambda: blob(2, b"t", b"1234", info=b'{"shape":[2]}'),
    "limit is 65536": lambda: blob(3, b"f", b"", info=b'{"shape":[0],"numTensors":9999999}'),
    "no DataType": lambda: blob(2, b"t", b"1234", info=b'{"dataType":"O"}'),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_bad_sizes_are_refused_in_bounded_memory(tmp_path, reason):
    path = by_hand(tmp_path / "m.fpef", REFUSED[reason]())
    tracemalloc.start()
    try:
        with pytest.raises(ferrule.Error, match=reason) as caught:
            contents(path)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert caught.value.status == ferrule.Status.FILE


def test_a_later_version_asks_for_an_upgrade(tmp_path):
    (tmp_path / "m.fpef").write_bytes(file_head(0, version=2))
    with pytest.raises(ferrule.Error, match=r"version 2.*Upgrade"):
        read(tmp_path / "m.fpef")


def test_damage_is_refused_or_harmless(tmp_path):
    original, expected, path = VERSION_1.read_bytes(), contents(VERSION_1), tmp_path / "m.fpef"
    generator = random.Random(0)
    for size in range(0, len(original), 16):
        path.write_bytes(original[:size])
        with pytest.raises(ferrule.Error, match=r"truncated|empty"):
            read(path)
    refused = 0
    for _ in range(600):
        damaged = bytearray(original)
        damaged[generator.randrange(len(damaged))] ^= generator.randrange(1, 256)
        path.write_bytes(damaged)
        try:
            assert contents(path) == expected
        except ferrule.Error:
            refused += 1
    assert refused > 500


def test_nonsense_with_valid_checksums_raises_nothing_but_errors(tmp_path):
    generator, refused = random.Random(1), 0
    found = [(b.type.value, b.info, b.read()) for b in read_container(Source(str(VERSION_1))).blobs]
    tokens = b"null", b"-1", b"[]", b"{}", b'"F32"', b"1e99", b"\xff", b"true", b"0", b'"\\ud800"'

    def mutate(data):
        spots = [index + 1 for index, byte in enumerate(data) if byte in b":[,"] or [0]
        start = generator.choice(spots)
        length = next((n for n, byte in enumerate(data[start:]) if byte in b",]}"), 0)
        return data[:start] + generator.choice(tokens) + data[start + length :]

    for _ in range(600):
        kind, info, payload = generator.choice(found)
        damaged = bytearray(
            blob(kind, b"n", payload if info else mutate(payload), info=mutate(info))
        )
        if generator.random() < 0.3:
            damaged[generator.randrange(4, 60)] = generator.choice((0, 1, 64, 255))
            damaged[:64] = seal(bytes(damaged[:60]))
        try:
            contents(by_hand(tmp_path / "m.fpef", damaged))
        except ferrule.Error:
            refused += 1
    assert refused > 200


def test_a_graphcore_file_needs_the_sdk(tmp_path):
    (tmp_path / "m.popef").write_bytes(bytes(range(100)))
    script = f"from ferrule import popef; popef.Reader().parseFile({str(tmp_path / 'm.popef')!r})"
    assert "source its enable script" in run([sys.executable, "-c", script], check=False).stderr
