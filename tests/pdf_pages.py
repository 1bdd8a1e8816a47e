"""PDFs that are put together from the pages of others. A page is a path and a number."""

from contextlib import ExitStack

import pikepdf


def joined(path, pages):
    with ExitStack() as stack, pikepdf.new() as pdf:
        for source, number in pages:
            pdf.pages.append(stack.enter_context(pikepdf.open(source)).pages[number])
        pdf.save(path)
    return path


def imposed(path, sheets, size=(595, 842)):
    """Each sheet lists the pages on it, each with the matrix that places it."""
    with ExitStack() as stack, pikepdf.new() as pdf:
        for cells in sheets:
            sheet = pdf.add_blank_page(page_size=size)
            for (source, number), matrix in cells:
                form = stack.enter_context(pikepdf.open(source)).pages[number].as_form_xobject()
                name = sheet.add_resource(pdf.copy_foreign(form), pikepdf.Name.XObject)
                sheet.contents_add(f"q {' '.join(map(str, matrix))} cm {name} Do Q".encode())
        pdf.save(path)
    return path
