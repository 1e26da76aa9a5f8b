"""List and manage the projects that memory is divided into."""
