"""The two kinds of PopEF file, as formats that `ferrule._formats` lists."""
