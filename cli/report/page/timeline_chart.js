// Draws memory over time: what lies outside the allocator, each category on top of that, and then
// the allocator's cache. So the top of the stack is what the card must hold.

const PHASE_LETTERS = {
  forward: "F",
  backward: "B",
  optimizer: "O",
  validation: "V"
};

class TimelineChart {
  constructor(report, history) {
    this.history = history;
    this.capacity = report.result.capacity_bytes;
    this.spill = report.card.spill_bytes;
    this.fullest = history.outside.bytes + report.explain.peak_reserved_bytes;
    // A small job would be a sliver at the foot of a large card.
    this.showsCard = this.capacity !== null && this.capacity + this.spill < 3 * this.fullest;
    this.begin = 0;
    this.end = history.moments;
    this.selected = history.peak;
    this.surface = new Surface("Memory over time, stacked by category", () => this.draw());
    this.cursor = Object.assign(element("div.cursor"), { hidden: true });
  }

  // An element over the canvas, so that a move of the pointer draws nothing again.
  placeCursor(left, right) {
    this.cursor.hidden = false;
    const { width, height } = this.surface;
    this.cursor.style.inset =
      `${this.top}px ${width - right}px ${height - this.bottom}px ${left}px`;
  }

  x(moment) {
    return this.left + ((moment - this.begin) / (this.end - this.begin)) * (this.right - this.left);
  }

  y(bytes) { return this.bottom - (bytes / this.most) * (this.bottom - this.top); }

  // Not a whole number.
  momentAt(x) {
    return this.begin + ((x - this.left) / (this.right - this.left)) * (this.end - this.begin);
  }

  // The moment that is drawn at `x`, and the index of the category at `y`, which may be -1.
  pointAt(x, y) {
    const { count, edges, shown, totals } = this.columns;
    const column = Math.max(0, lastUpTo(count, (i) => edges[i], this.momentAt(x)));
    let level = this.history.outside.bytes;
    const category =
      totals.findIndex((total) => y <= this.y(level) && y > this.y((level += total[column])));
    return { moment: shown[column], category };
  }

  draw() {
    const { surface, history } = this;
    const hasPhases = history.phases.length > 0;
    Object.assign(this, {
      left: 62,
      right: surface.width - 1,
      top: 26,
      bottom: surface.height - (hasPhases ? 46 : 24)
    });
    this.most = 1.08 * Math.max(this.fullest, this.showsCard ? this.capacity + this.spill : 0);
    const key = `${this.begin} ${this.end} ${this.right}`;
    if (key !== this.columnsKey)
      this.columns = history.columns(this.begin, this.end, Math.max(1, this.right - this.left));
    this.columnsKey = key;

    for (const [bytes, words] of sizeTicks(this.most, 8)) {
      surface.box("rule", this.left, Math.round(this.y(bytes)), this.right - this.left, 1);
      surface.text("faint", words, this.left - 8, this.y(bytes), "right");
    }
    this.drawStack();
    if (hasPhases) this.drawPhases();
    else this.drawMomentAxis();
    this.drawMarks();
  }

  // From the top down, each over the one before, so that no seam shows between two.
  drawStack() {
    const { surface, history } = this;
    const { count, edges, reserved, totals } = this.columns;
    const outline = (levels) => {
      const points = [];
      for (let i = 0; i < count; i++) {
        const y = this.y(history.outside.bytes + levels[i]);
        points.push([Math.round(this.x(edges[i])), y], [Math.round(this.x(edges[i + 1])), y]);
      }
      return points;
    };
    const area = (key, levels) => {
      surface.pen.beginPath();
      for (const [x, y] of [
             [this.left, this.bottom], ...outline(levels), [this.right, this.bottom]])
        surface.pen.lineTo(x, y);
      surface.pen.fillStyle = surface.colour(key);
      surface.pen.fill();
    };
    area(CACHE.key, reserved);
    surface.line("outside", outline(reserved));
    const levels = reserved.map((_, i) => totals.reduce((sum, total) => sum + total[i], 0));
    for (const category of [...history.used].reverse()) {
      area(category.key, levels);
      const total = totals[history.categories.indexOf(category)];
      for (let i = 0; i < count; i++) levels[i] -= total[i];
    }
    area("outside", levels);
  }

  drawPhases() {
    const { phases, moments } = this.history;
    const steps = phases.filter((run, i) => run.step !== phases[i - 1]?.step);
    this.drawBand(
      phases, moments, this.bottom + 4, true,
      ({ phase }) => [phase.replace("-", " "), PHASE_LETTERS[phase]]);
    this.drawBand(
      steps, moments, this.bottom + 26, false,
      ({ step }) => (step ? [`step ${step}`, `${step}`] : []));
  }

  // Each run gets the first of its names that there is room for.
  drawBand(runs, moments, y, isFilled, namesOf) {
    const { surface } = this;
    let written = -Infinity;
    runs.forEach((run, i) => {
      const left = Math.max(this.x(run.from), this.left);
      const width = Math.min(this.x(runs[i + 1]?.from ?? moments), this.right) - left;
      if (width <= 0) return;
      const names = namesOf(run).filter(Boolean);
      if (width < 28 && !isFilled) {
        // There are too many steps to name each.
        if (!names.length || left < written + 90 || left > this.right - 70) return;
        surface.box("outside", left, y, 1, 18);
        return surface.text("faint", names[0], (written = left) + 5, y + 10);
      }
      if (width < 2 || !names.length) return;
      if (isFilled)
        surface.box(
          "cache", left, y, width - 1, 19,
          run.phase === "forward" || run.phase === "backward" ? 1 : 0.5);
      else surface.box("outside", left, y, 1, 18);
      const name = width > 10 && names.find((one) => surface.measure(one) + 4 < width);
      if (name) surface.text(isFilled ? "text" : "faint", name, left + width / 2, y + 10, "center");
    });
  }

  drawMomentAxis() {
    const { surface, bottom } = this;
    surface.text("faint", `moment ${this.begin.toLocaleString("en")}`, this.left, bottom + 14);
    surface.text("faint", (this.end - 1).toLocaleString("en"), this.right, bottom + 14, "right");
  }

  drawMarks() {
    const { surface, history, left, top, bottom } = this;
    const isShown = (moment) => moment !== null && moment >= this.begin && moment < this.end;
    const levelAt = (moment) => this.y(history.outside.bytes + history.allocated[moment]);
    if (this.capacity !== null) this.drawLimits();
    if (isShown(this.selected) && this.selected !== history.peak) {
      surface.line(
        "text", [[this.x(this.selected + 0.5), top], [this.x(this.selected + 0.5), bottom]],
        { width: 1.5 });
      surface.dot("text", this.x(this.selected + 0.5), levelAt(this.selected), 3.5);
    }
    if (isShown(history.failure)) {
      const x = this.x(history.failure + 0.5);
      surface.line("oom", [[x, top - 6], [x, bottom]], { width: 2 });
      surface.flag("oom", "✕ runs out here", x, top - 15, left);
    }
    if (isShown(history.peak)) {
      surface.dot("text", this.x(history.peak + 0.5), levelAt(history.peak), 3.5);
      surface.flag(
        "text", "peak in tensors", this.x(history.peak + 0.5), levelAt(history.peak) - 17, left);
    }
  }

  drawLimits() {
    const { capacity, spill } = this;
    const words = `capacity, ${sizeText(capacity)}`;
    if (capacity > this.most)
      return this.surface.text("faint", `↑ ${words}`, this.left + 6, this.top - 14);
    this.drawLimit(capacity, words);
    if (spill && capacity + spill < this.most) {
      this.drawLimit(capacity + spill, `with ${sizeText(spill)} of host memory`);
    }
  }

  drawLimit(bytes, words) {
    const { surface, left, right } = this;
    const y = Math.round(this.y(bytes));
    surface.line("text", [[left, y], [right, y]], { width: 2, dashes: [6, 5] });
    // Its name keeps to the side that is further from the failure, or else from the peak.
    const width = surface.measure(words, 600) + 12;
    const x =
      this.x(this.history.failure ?? this.history.peak) < (left + right) / 2 ? right - width : left;
    surface.box("card", x, y - 21, width, 19, 0.85);
    surface.text("text", words, x + 6, y - 11, "left", 600);
  }
}
