//! The `Server` class, which `ftrs serve` runs.

use pyo3::prelude::*;

use super::model::Model;
use super::named::Serde;
use crate::error::{Error, Result};
use crate::server::{self, Config};

/// An HTTP server that runs on its own threads, and does not hold the GIL.
#[pyclass(module = "ftrs._core")]
pub struct Server(Option<server::Server>);

impl Server {
    fn get_running(&self) -> Result<&server::Server> {
        self.0.as_ref().ok_or_else(|| Error::Option("the server is stopped".into()))
    }
}

#[pymethods]
impl Server {
    #[new]
    fn new(py: Python, config: Serde<Config>, models: Vec<(String, Py<Model>)>) -> Result<Self> {
        let models = models.into_iter().map(|(name, model)| (name, model.get().model.clone()));
        let models = models.collect();
        py.detach(|| Ok(Self(Some(server::Server::start(config.0, models)?))))
    }

    /// Returns `HOST:PORT`.
    fn get_address(&self) -> Result<String> {
        Ok(self.get_running()?.get_address().to_string())
    }

    fn replace_model(&self, py: Python, index: usize, model: &Model) -> Result<()> {
        let (server, model) = (self.get_running()?, model.model.clone());
        py.detach(|| server.replace_model(index, model))
    }

    fn count_reload_failure(&self, index: usize) -> Result<()> {
        self.get_running().map(|server| server.count_reload_failure(index))
    }

    /// Waits for the requests in flight, and stops the threads.
    fn stop(&mut self, py: Python) {
        py.detach(|| self.0.take().map(server::Server::stop));
    }
}
