// Each class or query, what is mistaken for what, and the mistakes themselves.

function classesSection() {
  const order = new Map(rowsOf("classes").map((row, place) => [row.class, place]));
  const rows = rowsOf("overall").filter((row) => inView(row) && order.has(row.class));
  if (!rows.length) return null;
  const names = distinct([...HEADLINE, ...metricsIn(rows)]);
  const by =
    (isRetrieval && ["ndcg", "average_precision"].find((name) => names.includes(name))) || "f1";
  rows.sort((one, other) => (one[by] ?? 2) - (other[by] ?? 2));
  const isMain = (name) =>
    (HEADLINE.includes(name) && by === "f1") || [by, "precision", "recall"].includes(name);
  const average = rowsOf("overall").find((row) => inView(row) && row.average === "macro");
  const columns = [
    [capital(CLASS), subjectLink],
    amountColumn(isRetrieval ? "Relevant" : "Support", "support", ".wide"),
    names.length < 6 && amountColumn("Missed", "fn", ".wide"),
    names.length < 6 && amountColumn("False alarms", "fp", ".wide"),
    ...names.map((name) => metricColumn(name, isMain(name) ? "" : ".wide")),
    names.length < 5 && rangeColumn(by, average?.[by]),
  ];
  return section(
    "classes",
    capital(CLASSES),
    `The lowest ${metricName(by).replace(/^Av/, "av")} first, ${standing(rows[0])}. Choose a ${CLASS} to see it throughout the page.`,
    card(
      table(rows, columns, { search: (row) => row.class, chosen: ofSubject }),
      names.length < 5 && h("p.note.wide", {}, "The upright line is the macro average."),
      order.size < settings.classes &&
        note(
          `These are the worst ${amount(order.size)} of ${amount(settings.classes)} ${CLASSES}. All are in `,
          FILE("metrics"),
          ".",
        ),
    ),
  );
}

function confusionSection() {
  const cells = rowsOf("matrix").filter(inView);
  if (!cells.length) return againstTheRest();
  const pairs = rowsOf("pairs").filter(inView);
  const columns = [
    ["Truth", (row) => named(row.label)],
    [
      "Taken for",
      (row) => (row.prediction == null ? h("i", {}, "nothing") : named(row.prediction)),
    ],
    amountColumn("Count", "count"),
    [
      "Of the class",
      (row) => (row.total ? `${((100 * row.count) / row.total).toFixed(1)}%` : DASH),
      ".number",
    ],
  ];
  const grid = matrix(cells);
  const parts = [
    part(
      "Confusion matrix",
      grid.element,
      grid.size < cells[0].classes &&
        note(
          `These are ${grid.size} of ${amount(cells[0].classes)} classes. All are in `,
          FILE("confusion"),
          ".",
        ),
    ),
    part(
      "Most confused pairs",
      pairs.length ? table(pairs, columns, { first: 8 }) : h("p", {}, "No row is mistaken."),
      restNote(pairs, "pairs", "confusion.parquet"),
    ),
  ];
  return section(
    "confusion",
    "Confusion",
    "Rows are the truth, and columns the prediction. The framed cells are right.",
    grid.size > 10 ? parts.map((one) => card(one)) : card(split(parts)),
  );
}

function againstTheRest() {
  const rows = rowsOf("overall").filter((row) => inView(row) && row.class != null);
  if (isRetrieval || !rows.length) return null;
  rows.sort((one, other) => other.fp + other.fn - one.fp - one.fn);
  const counts = { tp: "Found", fn: "Missed", fp: "False alarms", tn: "Left alone" };
  const columns = Object.entries(counts).map(([key, title]) => amountColumn(title, key));
  return section(
    "confusion",
    "Confusion",
    `Each class against the rest, ${standing(rows[0])}. The most mistakes come first.`,
    card(table(rows, [["Class", subjectLink], ...columns], { search: (row) => row.class })),
  );
}

function matrix(cells) {
  const names = distinct(cells.flatMap((cell) => [cell.label, cell.prediction])).filter(
    (name) => name != null,
  );
  // Ranges such as (-inf, 10) stand in the order of their lower ends.
  const start = (name) => parseFloat(name.slice(1).replace("-inf", "-Infinity"));
  names.sort(settings.task === "regression" ? (one, other) => start(one) - start(other) : byName);
  const across = cells.some((cell) => cell.prediction == null) ? [...names, null] : names;
  const found = new Map(cells.map((cell) => [JSON.stringify([cell.label, cell.prediction]), cell]));
  const box = (label, prediction) => {
    const cell = found.get(JSON.stringify([label, prediction]));
    const tag = label === prediction ? "td.right" : "td";
    if (!cell?.count) return h(`${tag}.quiet`, {}, "·");
    const strength = 6 + 40 * Math.sqrt(cell.count / cell.total);
    const tone = `var(--series-${label === prediction ? 0 : 1})`;
    return h(
      tag,
      {
        style: `background:color-mix(in srgb, ${tone} ${strength}%, transparent)`,
        title: `${label} taken for ${prediction ?? "nothing"}`,
      },
      amount(cell.count),
    );
  };
  const title = (name, scope) =>
    h("th", { scope, title: name }, name == null ? h("i", {}, "nothing") : named(name));
  const shape =
    across.length <= 4 ? ".few" : names.some((name) => name.length > 4) ? ".turned" : "";
  const element = h(
    "div.scroll",
    {},
    h(
      `table.matrix${shape}`,
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          h("th"),
          across.map((name) => title(name, "col")),
        ),
      ),
      h(
        "tbody",
        {},
        names.map((label) =>
          h(
            "tr",
            {},
            title(label, "row"),
            across.map((name) => box(label, name)),
          ),
        ),
      ),
    ),
  );
  return { element, size: names.length };
}

function mistakesSection() {
  const ofView = rowsOf("errors").filter(inView);
  if (!ofView.length) return null;
  const name = isBinary ? ofView[0].class : picked.class;
  const order = new Map(rowsOf("classes").map((row, place) => [row.class, place]));
  const list = (kind, title) => {
    let rows = ofView.filter((row) => row.kind === kind && (name == null || row.class === name));
    if (name == null) {
      rows = rows.filter((row, at) => row.class !== rows[at - 1]?.class);
      rows.sort((one, other) => order.get(one.class) - order.get(other.class));
    }
    const classes = (text) => (text ? named(text) : h("i", {}, "nothing"));
    const columns = [
      [
        "Id",
        (row) => [
          named(row.id),
          row.file && h("p.note.wide", { style: "margin:0" }, named(`${row.file}, row ${row.row}`)),
        ],
      ],
      name == null && settings.task === "multilabel" && ["Class", (row) => named(row.class)],
      !isBinary && ["Truth", (row) => classes(row.label)],
      !isBinary && ["Taken for", (row) => classes(row.prediction)],
      rows.some((row) => row.score != null) && [
        "Score",
        (row) => (row.score == null ? DASH : Number(row.score.toPrecision(5))),
        ".number",
      ],
    ];
    return part(
      title,
      rows.length ? table(rows, columns, { first: 5 }) : h("p.quiet", {}, "There are none."),
    );
  };
  const own = rowsOf("overall").find((row) => inView(row) && row.class === name);
  const isLeftOut =
    name != null && own?.fp + own?.fn > 0 && !ofView.some((row) => row.class === name);
  const isScored = ofView.some((row) => row.score != null);
  const lead =
    name == null
      ? `${isScored ? "The most confident one" : "One"} of each class. Choose a class to see more.`
      : [isScored ? "The most confident ones" : "A few", " for class ", named(name), "."];
  return section(
    "mistakes",
    "Mistakes",
    lead,
    card(
      isLeftOut
        ? leftOut("the mistakes", "errors")
        : split(list("false_positive", "False alarms"), list("miss", "Misses")),
    ),
  );
}
