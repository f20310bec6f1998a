"""What serves only PopEF files and the IPU: their formats, engines and export."""
