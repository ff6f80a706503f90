"""What the browser tests send, and how they read the page."""

import numpy as np

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 360, "height": 740}


def feed(network, stream, rounds):
    with network.stream() as sending:
        sending.send_rounds(*stream.take(rounds)[:2])
    return network.flush()


def send_line(network, weights, rounds, nodes=("a",)):
    """Labelled samples that lie on one line at every node."""
    random = np.random.default_rng(rounds)
    x = random.normal(size=(rounds, len(nodes), len(weights)))
    with network.stream() as stream:
        stream.send_rounds(random.normal(x @ weights, 0.01), x, nodes=list(nodes))
    return network.flush()


def figure(page, label):
    return page.locator(f'[data-figure="{label}"]')


def picture(page, card):
    return page.locator(f".card.{card} canvas").first.evaluate("canvas => canvas.toDataURL()")


def inked(canvas):
    """For each of a canvas's columns of pixels, the mean height of its ink, or NaN if it has none."""
    heights = canvas.evaluate("""canvas => {
        const { width, height } = canvas, { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
        return Array.from({ length: width }, (_, x) => {
            const ink = [...Array(height).keys()].filter(y => data[4 * (y * width + x) + 3]);
            return ink.length ? height - ink.reduce((a, b) => a + b) / ink.length : null;
        });
    }""")
    return np.array(heights, float)


def numbers(texts):
    return [float(text.replace("−", "-").replace("–", "nan")) for text in texts]


def weights(page):
    return numbers(page.locator(".calibration tbody td").all_inner_texts())


def in_decibels(value):
    return f"{value:.1f} dB".replace("-", "−")


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def confirm(page, button):
    """Click a button, and then the one of that name in the question that it asks."""
    label = button.inner_text()
    button.click()
    page.get_by_role("dialog").get_by_role("button", name=label).click()
