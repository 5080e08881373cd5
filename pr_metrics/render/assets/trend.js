// The stored runs over time. A run without a value leaves a gap in the line.

function trendSection() {
  const runs = rowsOf("runs");
  if (!runs.length || isOneQuery()) return null;
  const all = rowsOf("trend").filter(isPicked);
  const tolerance = all
    .map((line) => line.metric.split("@")[1])
    .sort((one, other) => one - other)[0];
  const lines = HEADLINE.flatMap((name) => {
    const line = all.find((one) => one.metric === (tolerance ? `${name}@${tolerance}` : name));
    return line
      ? [{ name, values: runs.map((_, run) => line.value[line.run.indexOf(run)] ?? null) }]
      : [];
  });
  const columns = [
    [
      "As of",
      (row) => [row.as_of, row.run_id === settings.run_id && [" ", badge("info", "this run")]],
    ],
    ["Run", (row) => row.run_id, ".wide.quiet"],
    ["Verdict", (row) => badge(row.status)],
    ...lines.map(({ name, values }) => [
      metricName(name),
      (row) => share(values[row.run]),
      name === "f1" ? ".number" : ".number.wide",
    ]),
  ];
  const rows = runs.map((row, run) => ({ ...row, run })).reverse();
  const whose = tolerance
    ? `, at a tolerance of ${tolerance}`
    : lines.length > 0 && [", for ", pickedName()];
  const isLeftOut = !lines.length && picked.class != null && rowsOf("trend").some(inView);
  return section(
    "trend",
    "Trend",
    [
      `The last ${runs.length} stored runs`,
      whose,
      datasets.length > 1 && [" on ", named(picked.dataset)],
      ".",
    ],
    card(
      lines.length > 0 && trendChart(runs, lines),
      isLeftOut && leftOut("the trend", "history"),
      table(rows, columns, { first: 5 }),
    ),
  );
}

function trendChart(runs, lines) {
  const [low, high] = upToOne(lines.flatMap((line) => line.values));
  const x = runs.map((_, run) => run);
  const drawing = chart(
    "Precision, recall and F1 by run",
    [null, -0.3, runs.length - 0.7],
    [null, low, high],
  );
  const every = Math.ceil(runs.length / Math.max(Math.min(innerWidth, 1000) / 110 - 1, 2));
  const ticks = x.filter((run) => (runs.length - 1 - run) % every === 0);
  const [axis] = drawing.plot.xaxes;
  axis.ticker = new Bokeh.FixedTicker({ ticks });
  axis.major_label_overrides = new Map(ticks.map((run) => [run, runs[run].as_of.slice(5)]));
  drawing.plot.xgrids[0].visible = false;
  addTips(
    drawing,
    lines.map(({ name, values }, place) => {
      const tip = runs.map((run, at) => `${run.as_of}: ${metricName(name)} ${share(values[at])}`);
      const data = { x, y: gaps(values), tip };
      addLine(drawing, metricName(name), data, metricStyle(name));
      return addMarks(
        drawing,
        data,
        ["square", "triangle", "circle"][place],
        10,
        metricStyle(name).colour,
      );
    }),
  );
  for (const [status, marker, glyph, words] of [
    ["failed", "x", "✕", "a gate failed"],
    ["invalid", "triangle", "△", "invalid data: nothing was measured"],
  ]) {
    const at = x.filter((run) => runs[run].status === status);
    if (!at.length) continue;
    addMarks(drawing, { x: at, y: at.map(() => low) }, marker, 11, null, colour("bad"));
    addKey(drawing, words, { colour: colour("bad"), glyph });
  }
  drawing.element.style.marginBottom = "1rem";
  return drawing.element;
}
