"""Other libraries' agents behind one interface. A library is imported only when it is used."""
