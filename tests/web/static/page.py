"""What the page's tests do again and again."""

from playwright.async_api import expect

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script> &amp; <b>👩‍💻</b>'
PHONE = {"viewport": {"width": 320, "height": 700}, "is_mobile": True, "has_touch": True}


async def say(page, message):
    await page.get_by_label("Message").fill(message)
    await page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def double_click(page, target, gap):
    """Clicks twice on one spot, `gap` milliseconds apart, whatever has moved there meanwhile."""
    await target.hover()
    for count in 1, 2:
        await page.mouse.down(click_count=count)
        await page.mouse.up(click_count=count)
        await page.wait_for_timeout(gap)


async def ended(page, status="completed", count=1):
    await expect(page.locator(f".turn[data-status={status}]")).to_have_count(count)


async def replies(page):
    return await page.locator(".turn > .activity > .text").all_text_contents()


async def watching(visit, service, *events):
    """Opens the page on a stream of these events."""
    await service.engine.store.append("team", events)
    return await visit(service, "token=ada&stream=team")
