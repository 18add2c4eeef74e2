"""Markdown on the page."""

CASES = {
    "## The `plan`": "<h3>The <code>plan</code></h3>",
    "**a** *b* _c_ ~~d~~ **e *f***": (
        "<p><strong>a</strong> <em>b</em> <em>c</em> <s>d</s> <strong>e <em>f</em></strong></p>"
    ),
    "2 ** 3 * 4, snake_case_name, __init__, *.py and src/**/*.js": None,
    "<b onclick=1>&amp;</b>": "<p>&lt;b onclick=1&gt;&amp;amp;&lt;/b&gt;</p>",
    "\\*a\\* ``b`c``": "<p>*a* <code>b`c</code></p>",
    "[it](javascript:f(1))": '<p><span>it<span class="url"> (javascript:f(1))</span></span></p>',
    "Steps:\n- a\n  - b\n- [x] c": (
        "<p>Steps:</p><ul><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>☑ c</p></li></ul>"
    ),
    "3. a\n\n   ```sh\n   # **b**\n\n   ```\n\n4. c": (
        '<ol start="3"><li><p>a</p><pre><code># **b**\n</code></pre></li><li><p>c</p></li></ol>'
    ),
    "> a\n> b\n\n---": "<blockquote><p>a\nb</p></blockquote><hr>",
    "a | b\n--|-:\n`c` | d\\|e": (
        '<div class="table"><table><thead><tr><th>a</th><th class="right">b</th></tr></thead>'
        '<tbody><tr><td><code>c</code></td><td class="right">d|e</td></tr></tbody></table></div>'
    ),
    "```\nleft open": "<pre><code>left open</code></pre>",
}
RENDER = """async ([text, size]) => {
    const markdown = new (await import("./static/markdown.js")).GrowingMarkdown();
    for (let at = 0; at < text.length; at += size) {
        markdown.append(text.slice(at, at + size));
        markdown.draw();
    }
    return markdown.element.innerHTML.replaceAll(' class=""', "");
}"""


async def test_markdown_is_rendered_the_same_however_it_arrives(service, visit):
    page = await visit(service)
    for text, html in CASES.items():
        assert await page.evaluate(RENDER, [text, len(text)]) == (html or f"<p>{text}</p>")
    everything = "\r\n\r\n".join(CASES)
    whole = await page.evaluate(RENDER, [everything, len(everything)])
    assert [await page.evaluate(RENDER, [everything, size]) for size in (1, 7)] == [whole] * 2


async def test_endless_marks_are_shown_and_do_not_hang_the_page(service, visit):
    page = await visit(service)
    for marks in "# ", "> ", "- ", "**a ", "[a](", "`` ` ", "|-":
        text = marks * 20_000 + "end"
        assert "end" in await page.evaluate(RENDER, [text, len(text)])
