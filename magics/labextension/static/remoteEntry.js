// A JupyterLab extension with no build step. It plays the part of the module container that webpack would make,
// and borrows JupyterLab's own CodeMirror and Rust grammar.
(() => {
  const NAME = "rustkernel-highlight";
  const isRust = (text) => /^\s*%%rustkernel(\s|$)/.test(text);
  const head = (state) => state.sliceDoc(0, 200);
  let modules;

  async function borrow(name) {
    const [version] = Object.values(modules[name]);
    return (await version.get())();
  }

  // The magic's line is not Rust, and its quotes could open a string that runs on. So the parser sees `%%` as `//`.
  function withMagicAsComment(language) {
    function wrap(_, input, fragments, ranges) {
      const at = input.read(0, Math.min(200, input.length)).indexOf("%%");
      const mask = (text, from) =>
        from > at + 1 ? text : text.replace(/%/g, (sign, place) => (from + place <= at + 1 ? "/" : sign));
      const masked = {
        length: input.length,
        lineChunks: input.lineChunks,
        chunk: (from) => mask(input.chunk(from), from),
        read: (from, to) => mask(input.read(from, to), from),
      };
      return language.parser.startParse(masked, fragments, ranges);
    }
    return language.configure({ wrap });
  }

  async function makePlugin() {
    const [lab, state] = await Promise.all(["@jupyterlab/codemirror", "@codemirror/state"].map(borrow));

    async function activate(app, editors, languages) {
      const { support } = await languages.getLanguage("text/x-rustsrc");
      // The notebook sets each cell's language to Python, so Rust must outrank it.
      const rust = state.Prec.highest(withMagicAsComment(support.language));
      const grammar = (text) => (isRust(text) ? rust : []);
      editors.addExtension({
        name: NAME,
        factory({ model }) {
          const language = new state.Compartment();
          const follow = state.EditorState.transactionExtender.of((change) => {
            const now = change.docChanged ? change.newDoc.sliceString(0, 200) : null;
            const hasTurned = now !== null && isRust(now) !== isRust(head(change.startState));
            return hasTurned ? { effects: language.reconfigure(grammar(now)) } : null;
          });
          const first = language.of(grammar(model.sharedModel.getSource()));
          return lab.EditorExtensionRegistry.createImmutableExtension([first, follow]);
        },
      });
    }

    const requires = [lab.IEditorExtensionRegistry, lab.IEditorLanguageRegistry];
    return { id: `${NAME}:plugin`, autoStart: true, requires, activate };
  }

  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB[NAME] = {
    init(shared) {
      modules = shared;
    },
    async get() {
      const plugin = await makePlugin();
      return () => ({ __esModule: true, default: plugin });
    },
  };
})();
