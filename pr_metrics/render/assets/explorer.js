// The headline numbers, and the slider with its curves.

let prefersRanks = false;

function headline() {
  const row = rowsOf("overall").find(isPicked);
  if (!row) return relevanceHeadline();
  const changes = rowsOf("comparison").filter((one) => isPicked(one) && one.k == null);
  const names = distinct([...HEADLINE, ...metricsIn([row])]);
  const tiles = names.map((name) => {
    const change = changes.find((one) => one.metric === name && one.difference != null);
    const interval = row[name] == null ? "undefined" : between(row[`${name}_low`], row[`${name}_high`]);
    return tile(name, row[name], interval, change && changeBadge(change, signed(change.difference)));
  });
  return [
    h("div.tiles", {}, tiles),
    note(models.length > 1 ? [named(picked.model), ", for "] : "For ", pickedName(), `, ${standing(row)}. `,
      row.f1_low != null && "Ranges are 95% intervals. ",
      changes.length > 0 && ["Changes are against ", named(changes[0].baseline), "."]),
  ];
}

function tile(name, value, remark, change) {
  return h("div.tile.card", { title: settings.metrics[name]?.meaning },
    h("p", {}, metricName(name)), h("b", {}, share(value)), h("p", {}, remark), change);
}

// Never rounds up to all, nor down to none.
function inHundred(value) {
  const count = Math.round(100 * value);
  if (count === 100 && value < 1) return "more than 99";
  return count === 0 && value > 0 ? "fewer than 1" : `${count}`;
}

function plainWords(precision, recall) {
  const counted = (value) => [inHundred(value), /(^| )1$/.test(inHundred(value)) ? "is" : "are"];
  const [flagged, right] = isRetrieval ? ["returned", "relevant"] : ["flagged", "right"];
  const text = [precision == null ? `nothing is ${flagged}` : `of 100 ${flagged}, ${counted(precision).join(" ")} ${right}`];
  if (recall == null) text.push("there is nothing to find");
  else text.push(`${counted(1 - recall).join(isRetrieval ? " of 100 relevant items " : " of 100 ")} missed`);
  const isMean = picked.average && picked.average !== "micro";
  return capital(`${isMean ? "on average, " : ""}${text.join("; ")}.`);
}

function explorer() {
  const ofModel = rowsOf("curves").filter(inView);
  if (!ofModel.length) return null;
  const title = isRetrieval ? "Choose a cut-off" : "Choose a threshold";
  const kinds = distinct(ofModel.map((curve) => curve.by_rank));
  const byRank = kinds.length > 1 ? prefersRanks : kinds[0];
  const curves = rowsOf("curves").filter((curve) => inDataset(curve) && curve.by_rank === byRank);
  const own = curves.find(isPicked);
  if (!own) return section("threshold", title, null, card(leftOut("the curve", "metrics")));

  // An average of ratios has no counts of its own.
  const hasCounts = own.tp.some((count) => count != null);
  const summed = hasCounts ? own : curves.find((curve) => inView(curve) && curve.average === "micro");
  const what = byRank ? "Rank" : "Threshold";
  const tradeOff = tradeOffChart(own, curves, summed, what);
  const byCut = cutChart(own, what);
  const outputs = {};
  const output = (name) => (outputs[name] = h("output", { id: `at-${name}` }));
  const sentence = h("p.sentence", { id: "sentence", "aria-live": "polite" });
  const slider = h("input", {
    id: "slider", type: "range", min: 0, max: own.threshold.length - 1, step: 1,
    input: () => move(Number(slider.value)),
  });

  function move(at) {
    slider.value = at;
    slider.setAttribute("aria-valuetext", own.threshold[at]);
    const atCounts = summed?.threshold.indexOf(own.threshold[at]);
    for (const [name, element] of Object.entries(outputs)) {
      if (name === "threshold") element.value = own.threshold[at];
      else element.value = HEADLINE.includes(name) ? share(own[name][at]) : amount(summed[name][atCounts]);
    }
    sentence.textContent = plainWords(own.precision[at], own.recall[at]);
    tradeOff.move(at);
    byCut.move(at);
  }

  const stops = namedStops(own, byRank);
  const jump = ([name, at]) => h("button", { click: () => move(at) }, `${name}: ${own.threshold[at]}`);
  const switchTo = (ranks, name) =>
    h("button", { "aria-pressed": ranks === byRank, click: () => show({}, (prefersRanks = ranks)) }, name);
  const body = card(
    kinds.length > 1 && h("div.buttons", {}, switchTo(false, "By score"), switchTo(true, "By rank")),
    h("div.slider", {},
      h("label", { for: "slider" }, byRank ? "Top " : `Score ${{ ">=": "≥", "<=": "≤" }[settings.rule] ?? settings.rule} `, output("threshold")),
      slider),
    h("div.buttons", {}, stops.map(jump)),
    split(
      h("div", {}, sentence,
        h("div.bigs", {}, HEADLINE.map((name) => h("div.big", {}, h("span", {}, metricName(name)), output(name))))),
      summed && countsTable(output, picked.class == null)),
    split(part("Precision against recall", tradeOff.element), part(`By ${what.toLowerCase()}`, byCut.element)));
  move(stops[0]?.[1] ?? Math.floor(own.threshold.length / 2));
  const lead = ["What ", models.length > 1 ? named(picked.model) : "the model", " would do for ", pickedName(), ", over all rows."];
  return section("threshold", title, lead, body);
}

// The thresholds worth a button: the one in production, the best, and the operating points.
function namedStops(curve, byRank) {
  const best = curve.f1.reduce((top, value, at) => ((value ?? -1) > (curve.f1[top] ?? -1) ? at : top), 0);
  const stops = [["Best F1", best]];
  if (byRank) return stops;
  const points = rowsOf("operating_points").filter(isPicked);
  return [
    ["In use", curve.threshold.indexOf(productionCut(curve))],
    ...stops,
    ...points.map((point) => [capital(point.point), curve.threshold.indexOf(point.threshold)]),
  ].filter(([, at]) => at >= 0);
}

function countsTable(output, isSum) {
  const cell = (name, words) => h("td", {}, output(name), h("small", {}, words));
  const [yes, no] = isRetrieval ? ["Returned", "Not returned"] : ["Flagged", "Not flagged"];
  const [is, isNot] = isRetrieval ? ["Relevant", "Not relevant"] : ["Of the class", "Other rows"];
  return h("table.counts", {},
    h("thead", {}, h("tr", {}, h("th", {}, isSum && `All ${CLASSES}`), h("th", {}, yes), h("th", {}, no))),
    h("tbody", {},
      h("tr", {}, h("th", { scope: "row" }, is), cell("tp", "found"), cell("fn", "missed")),
      h("tr", {}, h("th", { scope: "row" }, isNot), cell("fp", "false alarms"),
        isRetrieval ? h("td", {}, h("small", {}, "not counted")) : cell("tn", "left alone"))));
}

function tradeOffChart(own, curves, summed, what) {
  const drawing = chart("Precision against recall", ["Recall", 0, 1], ["Precision", 0, 1]);
  const points = (curve, name) => ({
    x: gaps(curve.recall), y: gaps(curve.precision),
    tip: curve.threshold.map((cut, at) =>
      `${name}, ${what.toLowerCase()} ${cut}: precision ${share(curve.precision[at])}, recall ${share(curve.recall[at])}`),
  });
  const lines = [];
  const each = picked.class == null ? curves.filter((curve) => inView(curve) && curve.class != null) : [];
  if (each.length) {
    const faint = { colour: colour("quiet"), dash: [], width: 0.7 };
    const some = each.slice(0, 100);
    const data = { xs: some.map((one) => gaps(one.recall)), ys: some.map((one) => gaps(one.precision)), tip: some.map((one) => `${CLASS} ${one.class}`) };
    lines.push(drawing.plot.multi_line({ field: "xs" }, { field: "ys" }, {
      source: source(data), line_color: faint.colour, line_alpha: 0.45, line_width: faint.width,
    }));
    addKey(drawing, `single ${CLASSES}`, faint);
  }
  const overlaid = curves.filter(ofSubject).sort((one, other) => models.indexOf(one.model) - models.indexOf(other.model));
  for (const curve of overlaid) {
    const name = models.length > 1 ? curve.model : picked.class ?? `${picked.average} average`;
    const style = seriesStyle(models.indexOf(curve.model));
    lines.push(addLine(drawing, named(name), points(curve, name), style));
    if (curve.threshold.length <= 15) addMarks(drawing, points(curve, name), "circle", 8, style.colour);
  }
  if (summed?.tn[0] != null && !["weighted", "samples"].includes(picked.average)) {
    const support = summed.tp[0] + summed.fn[0];
    const rate = support / (support + summed.fp[0] + summed.tn[0]);
    const style = { colour: colour("quiet"), dash: [2, 4], width: 1.5 };
    addLine(drawing, `no skill (${share(rate)})`, { x: [0, 1], y: [rate, rate] }, style);
  }
  addTips(drawing, lines);
  const marker = addMarks(drawing, { x: [], y: [] }, "circle", 13, null, colour("ink"));
  addKey(drawing, "slider", { colour: colour("ink"), glyph: "○" });
  drawing.move = (at) => (marker.data_source.data = { x: gaps([own.recall[at]]), y: gaps([own.precision[at]]) });
  return drawing;
}

function cutChart(own, what) {
  const cuts = own.threshold;
  const drawing = chart(`Precision, recall and F1 by ${what}`, [what, cuts[0], cuts.at(-1)], [null, 0, 1]);
  addTips(drawing, HEADLINE.map((name) => {
    const tip = cuts.map((cut, at) => `${metricName(name)} ${share(own[name][at])} at ${cut}`);
    const data = { x: cuts, y: gaps(own[name]), tip };
    if (cuts.length <= 15) addMarks(drawing, data, "circle", 8, metricStyle(name).colour);
    return addLine(drawing, metricName(name), data, metricStyle(name));
  }));
  const marker = addLine(drawing, "slider", { x: [], y: [] }, { colour: colour("ink"), dash: [], width: 1 });
  drawing.move = (at) => (marker.data_source.data = { x: [cuts[at], cuts[at]], y: [-1, 2] });
  return drawing;
}

// Other colours than the first two models have.
function metricStyle(name) {
  const [series, dash] = { precision: [3, 1], recall: [4, 2], f1: [2, 0] }[name];
  return { colour: colour(`series-${series}`), dash: DASHES[dash] };
}
