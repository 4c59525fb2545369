import { compile } from "./compile.ts";

compile("src/main.ts", "dist/xce_test");
