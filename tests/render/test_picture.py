import re
import sys
from itertools import combinations
from math import dist
from xml.etree import ElementTree

import pytest
from PIL import Image

from stacktree import StacktreeError, render
from stacktree.model.ranks import RankSet
from stacktree.render.dot.markup import ALARM
from stacktree.render.palette import swatches
from tests.render import reports
from tests.support import BIN, ROOT, require, run

SNAPSHOT = ROOT / "tests/corpus/hangs/dataloader_worker/snapshot.json.gz"
SVG, TITLE = "{http://www.w3.org/2000/svg}", "{http://www.w3.org/1999/xlink}title"
SHAPES = {
    "straggler": reports.straggler,
    "ring": lambda: reports.deadlock(40),
    "chain": reports.chain,
    "fan-in": lambda: reports.fan_in(300),
    "absent": reports.absent,
    "moving": reports.moving,
    "deep": lambda: reports.deep(60),
    "comb": lambda: reports.comb(300),
    "different": lambda: reports.all_different(10_000),
    "strided": lambda: reports.strided(100_000),
    "hostile": reports.hostile,
    "endless names": lambda: reports.hostile('"\\訓' * 20_000),
    "no names": lambda: reports.hostile(""),
    "empty": reports.empty,
}


def svg(report):
    return ElementTree.fromstring(render(report, "svg"))


def texts(picture):
    lines = ((text.text or "").replace("\xa0", " ").strip() for text in picture.iter(f"{SVG}text"))
    return [line for line in lines if line]


def tooltips(picture):
    return [link.attrib[TITLE] for link in picture.iter(f"{SVG}a")]


def arrows(picture):
    """Each as the words in its tail's box, on itself and in its head's box, and whether it stands out."""
    parts = {group.findtext(f"{SVG}title"): group for group in picture.iter(f"{SVG}g")}
    for name, edge in parts.items():
        if edge.get("class") == "edge":
            tail, head = (" ".join(texts(parts[end])) for end in name.split("->"))
            yield tail, " ".join(texts(edge)), head, next(edge.iter(f"{SVG}path")).get("stroke") == ALARM


@pytest.mark.parametrize("shape", SHAPES)
def test_it_fits_a_page_and_plain_dot_draws_the_same(shape, capfd):
    report = SHAPES[shape]()
    picture = svg(report)
    width, height = map(float, picture.get("viewBox").split()[2:])
    assert width <= (2000 if "names" in shape else 1250)
    assert height <= 1000
    assert capfd.readouterr().err == ""
    drawn = run(require("dot"), "-Tsvg", input=render(report, "dot").decode())
    assert (drawn.returncode, drawn.stderr) == (0, "")
    assert sorted(texts(ElementTree.fromstring(drawn.stdout))) == sorted(texts(picture))


def test_the_verdict_is_on_top():
    from_the_top = sorted(svg(reports.straggler()).iter(f"{SVG}text"), key=lambda text: float(text.get("y")))
    first = " ".join(text.text for text in from_the_top[:6])
    assert "HUNG" in first
    assert "Look at rank 137 on gpu018" in first


def test_only_the_suspects_path_stands_out():
    labelled = {label: loud for _, label, _, loud in arrows(svg(reports.straggler()))}
    assert labelled == {"rank 137": True, "ranks 0-136,138-511 (511)": False}


def test_a_cycle_is_drawn():
    waits = {arrow for arrow in arrows(svg(reports.deadlock(3))) if "rank" not in arrow[1]}
    assert waits == {
        ("A rank 0 recv", "", "A rank 1 recv", True),
        ("A rank 1 recv", "", "A rank 2 recv", True),
        ("A rank 2 recv", "", "A rank 0 recv", True),
        ("B ranks 3-7 all_reduce", "", "A rank 0 recv", False),
    }


def test_a_long_ring_still_closes():
    following = {tail: head for tail, label, head, _ in arrows(svg(reports.deadlock(40))) if "rank" not in label}
    assert set(following) == set(following.values())
    assert following["A rank 39 recv"] == "A rank 0 recv"


def test_a_long_chain_keeps_its_root():
    waits = [arrow for arrow in arrows(svg(reports.chain(12))) if "rank" not in arrow[1]]
    assert [arrow for arrow in waits if arrow[3]] == [("B rank 11 recv", "", "A rank 12", True)]
    assert ("... 8 more waits", "", "B rank 8 recv", False) in waits


def test_tooltips_hold_the_ranks_and_frames_that_labels_fold():
    picture = svg(reports.strided(4096))
    assert "ranks 3,11,19,27,35,... (512)" in texts(picture)
    assert any(str(RankSet(range(3, 4096, 8))) in tip for tip in tooltips(picture))
    assert "_next_data" not in texts(picture)
    assert any("_next_data /venv/site-packages/torch/utils/data/dataloader.py:1524" in t for t in tooltips(picture))


def test_hostile_text_stays_text():
    picture = svg(reports.hostile())
    tags = {element.tag.removeprefix(SVG) for element in picture.iter()}
    assert tags <= {"svg", "g", "a", "title", "text", "path", "polygon", "polyline"}
    assert not [name for element in picture.iter() for name in element.attrib if re.search(r"^on|href", name)]
    assert """</script><img src=x onerror="window.hacked=1"> <!-- ]]> &amp; 'q' \\N \\G \\l""" in texts(picture)


# What is left of linear RGB without the long-wave or the middle-wave cones.
VISION = {
    "protanopia": ((0.11238, 0.88762, 0), (0.11238, 0.88762, 0), (0.00401, -0.00401, 1)),
    "deuteranopia": ((0.29275, 0.70725, 0), (0.29275, 0.70725, 0), (-0.02234, 0.02234, 1)),
}


def as_seen(colour, matrix):
    linear = [(byte / 255) ** 2.2 for byte in bytes.fromhex(colour[1:])]
    return [255 * max(sum(a * b for a, b in zip(row, linear, strict=True)), 0) ** (1 / 2.2) for row in matrix]


@pytest.mark.parametrize("vision", VISION)
def test_colour_blind_readers_can_tell_the_classes_apart(vision):
    used = swatches(reports.all_different(20).classes).values()
    assert [swatch.letter for swatch in used] == list("ABCDEFG")
    seen = [as_seen(swatch.colour, VISION[vision]) for swatch in used]
    assert min(dist(*pair) for pair in combinations(seen, 2)) > 35


@pytest.mark.parametrize("fonts", [True, False])
def test_a_png_needs_neither_graphviz_nor_fonts(tmp_path, fonts):
    (tmp_path / "fonts.conf").write_text("<fontconfig/>")
    env = {"PATH": BIN} | ({} if fonts else {"FONTCONFIG_FILE": tmp_path / "fonts.conf"})
    result = run("/bin/sh", "-c", 'stacktree report "$0" -f png > tree.png', SNAPSHOT, env=env, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    picture = Image.open(tmp_path / "tree.png").convert("RGBA")
    colours = {colour[:3] for _, colour in picture.getcolors(2**24)}
    assert {(0xD5, 0x5E, 0x00), (0x00, 0x72, 0xB2), (0x1A, 0x1D, 0x21)} <= colours, "both classes, and text"


def test_without_pygraphviz_the_error_names_a_way_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(StacktreeError, match="--format dot"):
        render(reports.straggler(), "svg")
