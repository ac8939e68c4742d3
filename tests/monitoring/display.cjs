// Reads [{panel, series: [{refId, name, value}]}], and writes the [name, text, colour] that Grafana would show for each.
// The library needs a window to load, but react-use, which it imports, would then want a whole browser.
require("react-use");
globalThis.window = { addEventListener() {}, localStorage: {} };
globalThis.navigator ??= { languages: ["en-US"] };
const grafana = require("@grafana/data");

const theme = grafana.createTheme();
const names = ["text", "green", "yellow", "orange", "red", "blue", "purple"];
const colours = Object.fromEntries(names.map((name) => [theme.visualization.getColorByName(name), name]));
const shown = (name, display) => [name, grafana.formattedValueToString(display), colours[display.color] ?? null];

function frame(config, { name, value }) {
  const field = { name: "Value", type: "number", values: [value], config: { ...config, displayNameFromDS: name } };
  return { length: 1, fields: [{ ...field, display: grafana.getDisplayProcessor({ field, theme }) }] };
}

function stat({ fieldConfig, options }, series) {
  const data = series.map((each) => frame(fieldConfig.defaults, each));
  const settings = { fieldConfig, reduceOptions: options.reduceOptions, replaceVariables: (text) => text, theme };
  return grafana.getFieldDisplayValues({ data, ...settings }).map(({ display }) => {
    const [name, text, colour] = shown(display.title ?? "", display);
    return options.textMode === "name" && series.length ? ["", name, colour] : [name, text, colour];
  });
}

// A cell of a table, or the last point of a line.
function point({ fieldConfig, transformations = [] }, each) {
  const headings = transformations.find(({ id }) => id === "organize")?.options.renameByName ?? {};
  const heading = headings[`Value #${each.refId}`];
  const own = fieldConfig.overrides.find(({ matcher }) => matcher.options === heading)?.properties ?? [];
  const config = { ...fieldConfig.defaults, ...Object.fromEntries(own.map(({ id, value }) => [id, value])) };
  return shown(heading ?? each.name, frame(config, each).fields[0].display(each.value));
}

const panels = JSON.parse(require("fs").readFileSync(0, "utf8"));
const display = ({ panel, series }) =>
  panel.type === "stat" ? stat(panel, series) : series.map((each) => point(panel, each));
// The library logs to standard output, so the result is the last line.
console.log(JSON.stringify(panels.map(display)));
