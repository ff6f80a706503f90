// The names that a spec gives to its columns.

/** Columns are given as names or as a count; counted ones are called x0, x1 and so on. */
const names = (columns, prefix) =>
  Array.isArray(columns) ? columns : Array.from({ length: columns ?? 0 }, (_, i) => `${prefix}${i}`);

export const featureNames = (spec) => names(spec.features, "x");

export const channelNames = (spec, node) =>
  names(Object.hasOwn(spec.node_channels, node) ? spec.node_channels[node] : spec.channels, "x");

/** In the order of their rows among the sources: the streamed signals, the templates, the blinks. */
export const referenceNames = (spec) => [
  ...names(spec.references, "d"),
  ...names(spec.templates?.length, "template "),
  ...(spec.blinks ? ["blinks"] : []),
];
