// A canvas that keeps itself drawn at its own size, at the screen's density and in the theme's
// colours.

class Surface {
  constructor(description, draw) {
    this.canvas = Object.assign(element("canvas"), { role: "img", ariaLabel: description });
    this.pen = this.canvas.getContext("2d");
    this.draw = draw;
    this.canvas.addEventListener("pointerleave", hideTooltip);
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
    addEventListener("themechange", () => this.redraw());
  }

  redraw() {
    const { canvas, pen } = this;
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    if (!this.width) return;
    this.style = getComputedStyle(canvas);
    canvas.width = Math.round(this.width * devicePixelRatio);
    canvas.height = Math.round(this.height * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    this.draw(this);
  }

  colour(key) { return this.style.getPropertyValue(`--${key}`); }

  box(key, x, y, width, height, opacity = 1) {
    Object.assign(this.pen, { fillStyle: this.colour(key), globalAlpha: opacity });
    this.pen.fillRect(x, y, width, height);
    this.pen.globalAlpha = 1;
  }

  line(key, points, { width = 1, dashes = [] } = {}) {
    const { pen } = this;
    Object.assign(pen, { strokeStyle: this.colour(key), lineWidth: width });
    pen.setLineDash(dashes);
    pen.beginPath();
    for (const [x, y] of points) pen.lineTo(x, y);
    pen.stroke();
  }

  dot(key, x, y, radius) {
    for (const [fillKey, size] of [["card", radius + 1.5], [key, radius]]) {
      this.pen.fillStyle = this.colour(fillKey);
      this.pen.beginPath();
      this.pen.arc(x, y, size, 0, 2 * Math.PI);
      this.pen.fill();
    }
  }

  // Also sets the font for what is written next.
  measure(words, weight = 400) {
    this.pen.font = `${weight} 12px ${this.style.fontFamily}`;
    return this.pen.measureText(words).width;
  }

  text(key, words, x, y, align = "left", weight = 400) {
    this.measure(words, weight);
    Object.assign(this.pen, { fillStyle: this.colour(key), textAlign: align });
    this.pen.fillText(words, x, y);
  }

  // Words on a plate, centred on `x` as nearly as the edges allow.
  flag(key, words, x, y, left = 0) {
    const width = this.measure(words, 600) + 16;
    const start = Math.max(left, Math.min(x - width / 2, this.width - width));
    this.pen.fillStyle = this.colour(key);
    this.pen.beginPath();
    this.pen.roundRect(start, y - 10, width, 20, 10);
    this.pen.fill();
    this.text("card", words, start + 8, y + 0.5, "left", 600);
  }
}

// Round numbers from 0 to `most`, about `count` of them.
function ticks(most, count) {
  if (!(most > 0)) return [0];
  const power = 10 ** Math.floor(Math.log10(most / count));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * count >= most);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, i) => +(i * step).toPrecision(12));
}

// The same for sizes, as pairs of bytes and words.
function sizeTicks(most, count) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(most / 2) / 10)));
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return ticks(most / 1024 ** power, count)
    .map((n) => [n * 1024 ** power, n ? `${n} ${unit}` : "0"]);
}
