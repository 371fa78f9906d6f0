//! Azure Monitor's metrics and Microsoft 365's audit records, as [jobs](crate::jobs). Both sign in as an [`App`].

#[cfg(feature = "microsoft-365")]
mod activity;
#[cfg(feature = "azure-monitor")]
mod definitions;
mod entra;
#[cfg(feature = "azure-monitor")]
mod monitor;
mod replies;

#[cfg(feature = "microsoft-365")]
pub use activity::Microsoft365;
pub use entra::App;
#[cfg(feature = "azure-monitor")]
pub use monitor::AzureMonitor;
