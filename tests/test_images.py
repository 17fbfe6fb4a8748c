from benchmarks.images import IMAGES, ROOT, SOURCES


def test_every_image_is_drawn_by_the_script_and_shown_somewhere():
    assert {image.name for image in IMAGES.iterdir()} == {f"{name}.png" for name in SOURCES}
    pages = "".join(
        page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    )
    assert [name for name in SOURCES if f"img/{name}.png" not in pages] == []
