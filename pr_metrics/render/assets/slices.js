// Slices, the comparison with the baseline, and datasets and models side by side.

const sliceColumn = [
  "Slice",
  (row) => [named(row.slice), row.noisy && [" ", badge("unclear", "few rows")]],
];

function slicesSection() {
  if (!rowsOf("slices").some(inView) || isOneQuery()) return null;
  const rows = rowsOf("slices").filter(isPicked);
  if (!rows.length)
    return section("slices", "Slices", null, card(leftOut("the slices", "metrics")));
  const whole = rowsOf("overall").find(isPicked);
  const columns = [
    sliceColumn,
    amountColumn("Rows", "rows", ".wide"),
    picked.class != null && amountColumn("Support", "support", ".wide"),
    ...HEADLINE.map((name) => metricColumn(name)),
    rangeColumn("f1", whole.f1),
  ];
  const order = rows.some((row) => row.f1_high != null)
    ? "the top of F1's 95% interval"
    : "F1 and size";
  return section(
    "slices",
    "Slices",
    [
      "The worst first for ",
      pickedName(),
      `, by ${order}, so that a small slice is not first by chance.`,
    ],
    card(
      table(rows, columns, { search: (row) => row.slice }),
      h("p.note.wide", {}, `The upright line is the overall F1, ${share(whole.f1)}.`),
      restNote(rows, "slices", "metrics.parquet"),
    ),
  );
}

// A change counts only where its interval leaves out zero.
function changeBadge(row, text) {
  const sign = settings.metrics[row.metric].sign;
  if (row.difference == null) return null;
  if (!(row.difference_low > 0 || row.difference_high < 0)) {
    const word =
      row.difference === 0 ? "same" : row.difference_low == null ? "not tested" : "may be chance";
    return badge("unclear", text ? `${text} ${word}` : word);
  }
  const kind = row.difference * sign > 0 ? "better" : "worse";
  return badge(kind, text ? `${text} ${kind}` : kind);
}

function changesTable(rows, first, options) {
  const reach = Math.max(
    0.01,
    ...rows.flatMap((row) =>
      [row.difference, row.difference_low, row.difference_high].map(Math.abs),
    ),
  );
  return table(
    rows,
    [
      first,
      ["Baseline", (row) => share(row.baseline_value), ".number"],
      [models.length > 1 ? named(rows[0].model) : "This run", (row) => share(row.value), ".number"],
      [
        "Change",
        (row) => [
          signed(row.difference),
          h("small.wide", {}, between(row.difference_low, row.difference_high, signed)),
          h("div.narrow", {}, changeBadge(row)),
        ],
        ".number",
      ],
      [
        "",
        (row) => range(row.difference, row.difference_low, row.difference_high, 0, [-reach, reach]),
        ".plot.wide",
      ],
      ["Reading", (row) => changeBadge(row), ".reading.wide"],
    ],
    options,
  );
}

function baselineSection() {
  const compared = rowsOf("comparison").filter(inDataset);
  if (!compared.length) return null;
  const { model, baseline } = compared.find(inView) ?? compared[0];
  const own = (name) => rowsOf(name).filter((row) => inDataset(row) && row.model === model);
  const rows = own("comparison").filter(ofSubject);
  const slices = own("slice_changes").filter(ofSubject);
  const classes = isBinary ? [] : own("class_changes");
  const alone = rows.find((row) => !isRetrieval && row.only_model_right != null);
  const metric = [
    "Metric",
    (row) => metricName(row.metric) + (row.k == null ? "" : ` at ${row.k}`),
  ];
  const unpaired = rows.some((row) => row.test === "unpaired");
  return section(
    "baseline",
    "Against the baseline",
    [
      models.length > 1 ? ["Model ", named(model)] : "This run",
      " against ",
      named(baseline),
      ", for ",
      pickedName(),
      ". Better or worse is said only where the 95% interval of the change leaves out zero.",
    ],
    card(
      rows.length ? changesTable(rows, metric) : leftOut("the comparison", "comparison"),
      alone &&
        note(
          "Only ",
          named(model),
          ` is right in ${amount(alone.only_model_right)} rows, and only the baseline in ${amount(alone.only_baseline_right)}.`,
        ),
      unpaired && note("The rows of the two are not paired, so the intervals are wider."),
      slices.length > 0 && [
        h("h3", {}, "F1 by slice, the surest drop first"),
        changesTable(slices, sliceColumn, { first: 5 }),
        restNote(slices, "slices", "comparison.parquet"),
      ],
      classes.length > 0 && [
        h("h3", {}, `F1 by ${CLASS}, the surest drop first`),
        changesTable(classes, [capital(CLASS), subjectLink], { first: 5 }),
        restNote(classes, CLASSES, "comparison.parquet"),
      ],
    ),
  );
}

const METHODS = {
  pooled: "all rows together",
  mean: "each dataset counts alike",
  weighted: "each dataset by its weight",
  worst: "the worst dataset, metric by metric",
};
const sourceColumn = [
  "Dataset",
  (row) =>
    row.method
      ? [h("b", {}, capital(row.method)), h("p.note", { style: "margin:0" }, METHODS[row.method])]
      : named(row.dataset),
];

function sideBySideSection() {
  // Datasets may call their positive class by different names.
  const isPositive = (row) =>
    views.some(
      (view) => (row.method || view.dataset === row.dataset) && view.positive === row.class,
    );
  const isAlike = (row) => {
    if (!isBinary || picked.class == null) return ofSubject(row);
    return row.class != null && isPositive(row) === (picked.class === positiveOf(picked.dataset));
  };
  const rows = rowsOf("overall").filter(isAlike);
  const columns = (first) => [
    first,
    amountColumn("Rows", "rows", ".wide"),
    ...HEADLINE.map((name) => metricColumn(name)),
    rangeColumn("f1"),
  ];
  const ofModel = (row) => row.model === picked.model;
  const modelColumn = [
    "Model",
    (row) => [
      named(row.model),
      views.some((view) => view.model === row.model && view.is_baseline) && [
        " ",
        badge("info", "baseline"),
      ],
    ],
  ];
  const isCompared = models.length === 2 && rowsOf("comparison").length > 0;
  return (
    rows.length > 0 && [
      models.length > 1 &&
        !isCompared &&
        section(
          "models",
          "Models",
          ["For ", pickedName(), datasets.length > 1 && [", on ", named(picked.dataset)], "."],
          card(table(rows.filter(inDataset), columns(modelColumn), { chosen: ofModel })),
        ),
      datasets.length > 1 &&
        section(
          "datasets",
          "Datasets",
          [
            "Each dataset and their aggregate, for ",
            pickedName(),
            models.length > 1 && [" and ", named(picked.model)],
            ".",
          ],
          card(
            table(
              [...rows, ...rowsOf("aggregate").filter(isAlike)].filter(ofModel),
              columns(sourceColumn),
              { first: Infinity, chosen: inDataset },
            ),
          ),
        ),
    ]
  );
}
