import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from recmodels.data.catalogue import complete_catalogue
from recmodels.embeddings.text import select_text, vectorize_items


def compute_cosines(titles):
    catalogue = pl.DataFrame({"item_id": [str(index) for index in range(len(titles))], "title": titles})
    vectors = vectorize_items(catalogue, catalogue["item_id"])
    return (vectors @ vectors.T).toarray()


def test_cosines_equal_those_of_plain_tf_idf():
    titles = ["Red mug", "RED red teapot, large", "large blue mug", "candle"]
    expected = TfidfVectorizer(sublinear_tf=True).fit_transform(titles)
    np.testing.assert_allclose(compute_cosines(titles), (expected @ expected.T).toarray(), atol=1e-6)


def test_rows_follow_the_ids_and_are_zero_without_text():
    catalogue = pl.DataFrame({"item_id": ["b", "a", "c", "d"], "title": ["red mug", "red hat", None, " - "]})
    vectors = vectorize_items(catalogue, pl.Series(["b", "c", "unknown", "a", "d", "b"]))
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors.multiply(vectors).sum(1), [1, 0, 0, 1, 0, 1], atol=1e-6)
    np.testing.assert_array_equal(
        vectors[[5, 3]].toarray(), vectorize_items(catalogue, pl.Series(["b", "a"])).toarray()
    )
    assert vectorize_items(catalogue, pl.Series([], dtype=pl.String)).shape[0] == 0


def test_an_empty_catalogue_gives_zero_rows():
    vectors = vectorize_items(complete_catalogue(None), pl.Series(["a", "b"]))
    assert (vectors.shape[0], vectors.nnz) == (2, 0)


@pytest.mark.parametrize(
    "titles",
    [
        ["红色陶瓷杯子", "蓝色陶瓷茶壶", "羊毛围巾"],
        ["ワイヤレスマウス黒", "有線マウス", "緑茶"],
        ["เสื้อยืดสีแดง", "เสื้อเชิ้ต", "หมวก"],
        ["लाल किताब", "नीली किताब", "कुर्ता"],
        ["Красная КРУЖКА", "синяя кружка", "шарф"],
        ["ＵＳＢ充电器", "usb cable", "hat"],
    ],
)
def test_titles_match_in_any_script(titles):
    cosines = compute_cosines(titles)
    assert cosines[0, 1] > 0.1
    assert cosines[0, 2] == 0


@pytest.mark.parametrize(
    ("cells", "is_text"),
    [
        (["Acme", "L'Oréal", "Black & Decker"], True),
        (["A mug of 300 ml.", "Soft, warm wool", "Burns for 8 hours"], True),
        (["red|blue", "green|red", "light-blue"], True),
        (["容量300毫升,可微波", "柔软保暖", "燃烧8小时"], True),
        (["1.50", "20", "3,99"], False),
        (["1.50 EUR", "20 EUR", "$3"], False),
        (["2024-01-05T10:00:00Z", "5 January 2024", "2024年1月5日"], False),
        (["https://shop.example/red-mug", "shop.example/hat", "images/candle.jpg"], False),
        (["B00X12", "SKU-1234", "a3f9-77c1"], False),
        (["in stock", "sold out", "in stock"], False),
        ([None, None, None], False),
    ],
)
def test_only_columns_of_words_are_text(cells, is_text):
    catalogue = pl.DataFrame({"item_id": ["a", "b", "c"], "title": ["mug", "hat", "candle"]})
    extended = catalogue.with_columns(other=pl.Series(cells, dtype=pl.String), available=True)
    assert select_text(extended).equals(select_text(catalogue)) != is_text
