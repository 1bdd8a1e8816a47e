"""Small files that ask for a great deal of time or memory."""

import struct
import zlib

import imagecodecs
import numpy as np
import onnx
import pdfs
from onnx import TensorProto, helper, numpy_helper
from pikepdf import Name

MIB = 1 << 20


def deflated(piece, times):
    """A zlib stream of `piece` repeated. After a full flush, each repeat compresses alike."""
    packer, checksum = zlib.compressobj(9, wbits=-15), 1
    block = packer.compress(piece) + packer.flush(zlib.Z_FULL_FLUSH)
    for _ in range(times):
        checksum = zlib.adler32(piece, checksum)
    return b"\x78\xda" + block * times + packer.flush() + struct.pack(">I", checksum)


def spaces(pdf, mebibytes, filters=1, **entries):
    content = deflated(b" " * MIB, mebibytes)
    for _ in range(filters - 1):
        content = zlib.compress(content)
    stream = pdf.make_stream(b"", **entries)
    stream.write(content, filter=[Name.FlateDecode] * filters)
    return stream


def save_pdf(path, change):
    """A page of text, after `change(pdf, page)`. Its streams are written as they are."""
    pdf = pdfs.document(pdfs.truetype)
    change(pdf, pdf.pages[0])
    pdf.save(path, compress_streams=False)
    return path


def two_filters(pdf, page):
    page.contents_add(spaces(pdf, 600, filters=2))


def huge_font(pdf, page):
    page.Resources.Font.F.FontDescriptor.FontFile2 = spaces(pdf, 600)


def huge_picture(pdf, page):
    kind = {"Subtype": Name.Image, "ColorSpace": Name.DeviceGray, "BitsPerComponent": 8}
    page.Resources.XObject = {"/I": spaces(pdf, 900, Width=30_000, Height=30_000, **kind)}
    page.contents_add(pdf.make_stream(b"q 9 0 0 9 0 0 cm /I Do Q"))


def countless_lines(pdf, page):
    lines = pdf.make_stream(b"")
    lines.write(deflated(b"0 0 m 1 1 l S\n" * 70_000, 100), filter=Name.FlateDecode)
    page.contents_add(lines)


def save_onnx(path, shape=("n", 1, 8, 8), then=(), outputs=10, **constants):
    """A classifier whose scores are `scores`, and whose answer is the last node's output."""
    weights = np.random.default_rng(0).normal(size=(1, outputs)).astype(np.float32)
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], axes=[1, 2, 3]),
        helper.make_node("Flatten", ["mean"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["scores"]),
        *then,
    ]
    held = {"weights": weights, **constants}
    graph = helper.make_graph(
        nodes,
        "suspect",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in held.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def endless_onnx(path):
    def values(flag, scores):
        yield helper.make_tensor_value_info(flag, TensorProto.BOOL, [])
        yield helper.make_tensor_value_info(scores, TensorProto.FLOAT, None)

    turn = helper.make_tensor_value_info("turn", TensorProto.INT64, [])
    steps = [helper.make_node("Identity", [each], [f"next_{each}"]) for each in ("go", "kept")]
    body = helper.make_graph(
        steps, "body", [turn, *values("go", "kept")], list(values("next_go", "next_kept"))
    )
    loop = helper.make_node("Loop", ["", "always", "scores"], ["y"], body=body)
    return save_onnx(path, then=[loop], always=True)


def greedy_onnx(path):
    """It spreads its scores over 1.2 GB or more before it answers."""
    nodes = [
        helper.make_node("Expand", ["scores", "spread"], ["many"]),
        helper.make_node("ReduceMax", ["many"], ["y"], axes=[0], keepdims=0),
    ]
    return save_onnx(path, then=nodes, spread=[10_000_000, 1, 1])


def save_tiff(path, side, content, tile_side=None):
    """A grey TIFF of one deflated strip or, given a `tile_side`, of one tile."""
    tags = {256: side, 257: side, 258: 8, 259: 8, 262: 1, 277: 1}
    start = 256
    if tile_side:
        tags |= {322: tile_side, 323: tile_side, 324: start, 325: len(content)}
    else:
        tags |= {273: start, 278: side, 279: len(content)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
    header = b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries
    path.write_bytes(header.ljust(start, b"\0") + content)
    return path


def save_png(path, width, height, depth=8, channels=1, comment=None):
    """A blank PNG. `comment` is deflated text."""

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    colour = {1: 0, 3: 2, 4: 6}[channels]
    chunks = [chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))]
    if comment:
        chunks.append(chunk(b"zTXt", b"Comment\0\0" + comment))
    row = bytes(1 + width * channels * depth // 8)
    chunks += [chunk(b"IDAT", deflated(row, height)), chunk(b"IEND", b"")]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    return path


def save_jpeg2000(path, side):
    """A small picture whose headers claim this side, for the whole and for its one tile."""
    content = bytearray(imagecodecs.jpeg2k_encode(np.eye(256, dtype=np.uint8), codecformat="jp2"))
    sizes = content.find(b"\xff\x4f\xff\x51")
    for place in (content.find(b"ihdr") + 4, sizes + 8, sizes + 24):
        struct.pack_into(">II", content, place, side, side)
    path.write_bytes(content)
    return path
