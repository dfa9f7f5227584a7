// The page loads Plot as a global.
declare const Plot: typeof import("@observablehq/plot");
