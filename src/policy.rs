pub mod brake;
pub mod bucket;
pub mod cap;
pub mod gate;
