use std::{
    fs,
    io::ErrorKind,
    path::{self, Path, PathBuf},
};

use chanbox_core::ChannelName;
use chanbox_sandbox::{Connector, LoadError, Manifest, embed_manifest};
use include_dir::{Dir, include_dir};

use crate::{
    Error, Language, Result, component, contract,
    files::{self, FileSet},
    language::SDK_DIRECTORY,
};

const MANIFEST_FILENAME: &str = "connector.toml";

static SHARED_TEMPLATE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/templates/shared");

/// The directory of a connector's source and manifest. Its subdirectory `.chanbox` is managed by this crate.
#[derive(Clone, Debug)]
pub struct Project {
    directory: PathBuf,
}

impl Project {
    /// Refers to the project in `directory`, which need not exist yet.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into() }
    }

    /// Returns the path of the built connector.
    pub fn output_path(&self) -> PathBuf {
        self.directory.join("connector.wasm")
    }

    /// Writes a working connector for an example service into the directory, which must be empty or absent.
    pub fn create(&self, name: &ChannelName, language: Language) -> Result<()> {
        if self.directory.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::NotEmpty(self.directory.clone()));
        }
        let example = SHARED_TEMPLATE
            .get_file(MANIFEST_FILENAME)
            .and_then(|file| file.contents_utf8())
            .expect("the template has a manifest");
        let manifest = example.replacen("name = \"example\"", &format!("name = \"{name}\""), 1);
        let template =
            FileSet::default().with_directory("", &SHARED_TEMPLATE).with_directory("", language.toolchain().template);
        template.with_file(MANIFEST_FILENAME, manifest.into_bytes()).write_to(&self.directory)?;
        self.vendor_sdk(language)
    }

    /// Compiles the source against this chanbox's SDK, embeds the manifest, and writes the [output](Self::output_path).
    ///
    /// The compiler's diagnostics are written to standard error.
    pub fn build(&self) -> Result<Connector> {
        let manifest = self.read_manifest()?;
        let language = Language::detect(&self.directory).ok_or_else(|| Error::NoSource(self.directory.clone()))?;
        self.vendor_sdk(language)?;
        let directory = path::absolute(&self.directory).map_err(Error::io("resolve", &self.directory))?;
        self.package_connector(&(language.toolchain().compile)(&directory)?, &manifest)
    }

    /// Like [`build`](Self::build), for a component or core module that was compiled by another toolchain.
    pub fn build_from(&self, wasm: &Path) -> Result<Connector> {
        self.package_connector(wasm, &self.read_manifest()?)
    }

    /// Reads and validates the manifest. Called before compiling, so that an invalid manifest fails fast.
    fn read_manifest(&self) -> Result<String> {
        let path = self.directory.join(MANIFEST_FILENAME);
        let text = fs::read_to_string(&path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::NoManifest(self.directory.clone()),
            _ => Error::io("read", &path)(error),
        })?;
        text.parse::<Manifest>().map_err(|error| Error::Manifest { path, error })?;
        Ok(text)
    }

    fn vendor_sdk(&self, language: Language) -> Result<()> {
        (language.toolchain().collect_sdk_files)()
            .with_directory("wit", &contract::WIT)
            .sync_to(&self.directory.join(SDK_DIRECTORY))
    }

    fn package_connector(&self, wasm: &Path, manifest: &str) -> Result<Connector> {
        let component = component::wrap_core_module(files::read_file(wasm)?)?;
        let embedded = embed_manifest(&component, manifest).map_err(|error| match error {
            LoadError::ManifestCount(_) => Error::ConflictingManifest(wasm.into()),
            error => error.into(),
        })?;
        let connector = Connector::from_bytes(embedded)?;
        // Rename atomically: a host may be reading the previous build, and a failed write must not corrupt it.
        let output_path = self.output_path();
        let temporary_path = output_path.with_extension("partial");
        files::write_file(&temporary_path, connector.bytes())?;
        fs::rename(temporary_path, &output_path).map_err(Error::io("write", &output_path))?;
        Ok(connector)
    }
}
